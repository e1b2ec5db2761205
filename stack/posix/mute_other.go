//go:build !linux

package posix

// On other systems SO_RCVLOWAT also holds back non-blocking reads, so it is not used.

func (*reader) mute(uintptr)         {}
func (*reader) unmute(uintptr) error { return nil }
