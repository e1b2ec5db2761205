package posix

import "golang.org/x/sys/unix"

// mute keeps arrivals from waking the runtime's poller, whose thread
// would take a core from the spinning reader or from its peer. Linux still
// gives a read that does not wait whatever is there.
func (r *reader) mute(fd uintptr) {
	if !r.muted {
		r.muted = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, largestRead) == nil
	}
}

// unmute must come before the reader sleeps.
func (r *reader) unmute(fd uintptr) error {
	err := unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1)
	r.muted = err != nil
	return err
}
