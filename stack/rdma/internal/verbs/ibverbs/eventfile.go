//go:build linux && cgo

package ibverbs

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// An eventFile waits for one of libibverbs' descriptors in the runtime's
// poller, so that a waiting goroutine holds no thread.
type eventFile struct {
	file    *os.File // a duplicate: the library closes its own
	raw     syscall.RawConn
	attempt func(uintptr) bool // made once, so that next allocates nothing
	result  unix.Errno
}

// newEventFile takes the call that reads one event from fd and returns an errno value.
func newEventFile(fd int, take func() int) (*eventFile, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("unblock an event descriptor: %w", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate an event descriptor: %w", err)
	}
	f := &eventFile{file: os.NewFile(uintptr(duplicate), "RDMA events")}
	f.attempt = func(uintptr) bool {
		f.result = unix.Errno(take())
		return f.result != unix.EAGAIN
	}
	if f.raw, err = f.file.SyscallConn(); err != nil {
		f.file.Close()
		return nil, err
	}
	return f, nil
}

// next waits until one event is taken. One goroutine at a time calls it.
func (f *eventFile) next() error {
	if err := f.raw.Read(f.attempt); err != nil {
		return err
	}
	if f.result != 0 {
		return f.result
	}
	return nil
}
