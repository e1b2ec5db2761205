package posix

import (
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack"
)

// SocketOption reads an option back from the kernel.
func SocketOption(s stack.Socket, level, name int) (value int, err error) {
	err = control(s.(*socket).raw, "getsockopt", func(fd int) error {
		value, err = unix.GetsockoptInt(fd, level, name)
		return err
	})
	return value, err
}

// Mute leaves s as a spin that found something does.
func Mute(s stack.Socket) error { return s.(*socket).raw.Control(s.(*socket).reader.mute) }
