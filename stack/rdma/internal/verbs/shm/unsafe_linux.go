package shm

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// wordAt returns the word at off, a multiple of 8, in a mapping.
func wordAt(mem []byte, off int) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer((*[8]byte)(mem[off:])))
}

// headerOf returns the header at the start of a ring's mapping.
func headerOf(mem []byte) *header {
	return (*header)(unsafe.Pointer((*[unsafe.Sizeof(header{})]byte)(mem)))
}

// maxRights is the most descriptors that one message can carry. With less
// room the kernel would close the rest on our thread, and a close can block.
const maxRights = 253

// receiveMessage takes one message without waiting, and with no allocation
// unless it carries descriptors. The caller owns them, also beside an error.
func receiveMessage(socket int, p []byte) (n int, fds []int, err error) { return recvmsg(socket, p, 0) }

// peekMessage also leaves the message where it is, so descriptors that find no room are not lost.
func peekMessage(socket int, p []byte) (n int, fds []int, err error) {
	return recvmsg(socket, p, unix.MSG_PEEK)
}

func recvmsg(socket int, p []byte, flags uintptr) (n int, fds []int, err error) {
	var control struct {
		unix.Cmsghdr
		fds [maxRights]int32
	}
	vector := unix.Iovec{Base: &p[0]}
	vector.SetLen(len(p))
	message := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: (*byte)(unsafe.Pointer(&control))}
	message.SetControllen(int(unsafe.Sizeof(control)))
	length, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(socket), uintptr(unsafe.Pointer(&message)),
		flags|unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, nil, errno
	}
	if control.Level == unix.SOL_SOCKET && control.Type == unix.SCM_RIGHTS {
		for _, fd := range control.fds[:(int(control.Len)-unix.CmsgLen(0))/4] {
			fds = append(fds, int(fd))
		}
	}
	switch {
	case message.Flags&unix.MSG_CTRUNC != 0:
		return 0, fds, unix.EMFILE
	case message.Flags&unix.MSG_TRUNC != 0:
		return 0, fds, unix.EMSGSIZE
	}
	return int(length), fds, nil
}
