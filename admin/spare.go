package admin

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// spareDescriptors is how many clients can be served at once after the process has run
// out of file descriptors.
const spareDescriptors = 4

// A spareListener keeps a few file descriptors in reserve, so that a process that has
// run out can still be diagnosed.
type spareListener struct {
	*net.UnixListener

	mu     sync.Mutex
	spares []*os.File
	closed bool
}

// refill takes back the descriptors that clients have used.
func (l *spareListener) refill() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && len(l.spares) < spareDescriptors {
		spare, err := os.Open(os.DevNull)
		if err != nil {
			return
		}
		l.spares = append(l.spares, spare)
	}
}

// Accept frees a spare only when a client is waiting. If it were freed sooner, another
// listener could take it.
func (l *spareListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.UnixListener.Accept()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return conn, err
		}
		if l.clientWaits() && !l.release() {
			return nil, err
		}
	}
}

func (l *spareListener) clientWaits() (waits bool) {
	const milliseconds = 100 // that Close may have to wait
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // after Close, Accept fails too
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, milliseconds)
			waits = n > 0
		})
	}
	return waits
}

func (l *spareListener) release() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.spares) == 0 {
		return false
	}
	l.spares[0].Close()
	l.spares = l.spares[1:]
	return true
}

func (l *spareListener) Close() error {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	for l.release() { // each of them
	}
	return l.UnixListener.Close()
}
