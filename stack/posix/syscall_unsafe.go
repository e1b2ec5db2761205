//go:build linux && (amd64 || arm64) && !race

package posix

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// briefCall is the largest transfer that is made as a raw system call, without
// notifying the Go scheduler. Notifying it wakes the runtime's monitor thread, which
// may then take the processor from a call that was about to return.
const briefCall = 256 << 10

func receive(fd uintptr, p []byte) (int, error) {
	return transfer(unix.SYS_RECVFROM, fd, unsafe.Pointer(&p[0]), len(p), 0, len(p))
}

func send(fd uintptr, p []byte) (int, error) {
	return transfer(unix.SYS_SENDTO, fd, unsafe.Pointer(&p[0]), len(p), unix.MSG_NOSIGNAL, len(p))
}

// A vector gathers the pieces of one write. unix.Writev would allocate it.
type vector struct{ pieces []unix.Iovec }

func (v *vector) add(p []byte) {
	v.pieces = append(v.pieces, unix.Iovec{Base: &p[0], Len: uint64(len(p))})
}

// send writes the pieces, which hold size bytes, and forgets them.
func (v *vector) send(fd uintptr, size int) (int, error) {
	header := unix.Msghdr{Iov: &v.pieces[0], Iovlen: uint64(len(v.pieces))}
	n, err := transfer(unix.SYS_SENDMSG, fd, unsafe.Pointer(&header), unix.MSG_NOSIGNAL, 0, size)
	clear(v.pieces)
	v.pieces = v.pieces[:0]
	return n, err
}

// transfer makes a system call that never sleeps and moves up to size bytes.
func transfer(trap, fd uintptr, p unsafe.Pointer, third, fourth, size int) (int, error) {
	var n uintptr
	var errno unix.Errno
	if size <= briefCall {
		n, _, errno = unix.RawSyscall6(trap, fd, uintptr(p), uintptr(third), uintptr(fourth), 0, 0)
	} else {
		n, _, errno = unix.Syscall6(trap, fd, uintptr(p), uintptr(third), uintptr(fourth), 0, 0)
	}
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
