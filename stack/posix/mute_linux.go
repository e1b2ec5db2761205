package posix

import "golang.org/x/sys/unix"

// mute raises SO_RCVLOWAT while the reader spins, so that arriving data does not wake
// the runtime's poller thread, which would take a core from the reader or its peer. On
// Linux a non-blocking read ignores the mark.
func (r *reader) mute(fd uintptr) {
	if !r.muted {
		r.muted = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, largestRead) == nil
	}
}

// unmute restores SO_RCVLOWAT. The reader must call it before it sleeps.
func (r *reader) unmute(fd uintptr) error {
	err := unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1)
	r.muted = err != nil
	return err
}
