package posix

import (
	"errors"
	"io"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack"
)

// largestRead keeps a piece in the core's cache until its reader has used it.
const largestRead = 256 << 10

// A reader passes one call's arguments and results to and from the poller's
// callback. A closure would be allocated for each call.
type reader struct {
	callback func(fd uintptr) bool

	mu   sync.Mutex   // held for a whole call; guards the rest
	into []byte       // the caller's memory, or lent's
	size int          // for ReadBuffers, how much to take from the pool
	lent stack.Buffer // never held while the reader sleeps
	n    int
	err  error

	muted bool // SO_RCVLOWAT is raised; see mute
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return s.tcp.Read(p)
	}
	r := &s.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	r.into, r.size = p, 0
	return s.read()
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("posix: ReadBuffers needs a limit of at least 1")
	}
	r := &s.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	r.size = min(limit, largestRead)
	n, err := s.read()
	if err != nil {
		r.giveBack()
		return dst, err
	}
	return append(dst, r.take(n, &s.stack.buffers)), nil
}

// take hands over the first n bytes of lent.
func (r *reader) take(n int, pool *stack.Pool) stack.Buffer {
	if n < r.size/5 {
		// A few kept bytes must not pin a large buffer.
		defer r.giveBack()
		return pool.Retain(stack.Borrow(r.lent.Bytes()[:n]))
	}
	b := r.lent.Slice(0, n)
	r.lent = stack.Buffer{}
	return b
}

func (r *reader) giveBack() {
	r.lent.Release()
	r.lent, r.into = stack.Buffer{}, nil
}

func (s *socket) read() (int, error) {
	r := &s.reader
	err := s.raw.Read(r.callback)
	r.into = nil
	switch {
	case err != nil:
	case s.closed.Load():
		err = net.ErrClosed // Close may have discarded bytes ahead of these
	case r.err != nil:
		err = r.err
	case r.n == 0:
		return 0, io.EOF
	default:
		return r.n, nil
	}
	return 0, s.failure("read", err)
}

// onReadable reports whether the read is over; if not, the poller sleeps.
//
// It must try the socket even when the last read left it empty: the poller
// forgets the edges that came before this call.
func (s *socket) onReadable(fd uintptr) bool {
	r := &s.reader
	if r.size > 0 {
		r.lent = s.stack.buffers.Alloc(r.size)
		r.into = r.lent.Bytes()
	}
	poll := func() bool {
		r.n, r.err = receive(fd, r.into)
		return !wouldBlock(r.err)
	}
	if poll() || s.stack.spinner.Spin(s.id, func() bool { r.mute(fd); return poll() }) {
		return true
	}
	if r.muted {
		if r.err = r.unmute(fd); r.err != nil || poll() {
			return true
		}
	}
	if r.size > 0 {
		r.giveBack()
	}
	return false
}

// wouldBlock ignores EINTR, since a non-blocking call is never interrupted.
func wouldBlock(err error) bool {
	return err == unix.EAGAIN //nolint:errorlint // a bare Errno, on the hottest path
}
