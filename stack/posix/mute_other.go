//go:build !linux

package posix

// Elsewhere a low-water mark holds back reads too.

func (*reader) mute(uintptr)         {}
func (*reader) unmute(uintptr) error { return nil }
