//go:build !linux

package discovery

// ReadMemlock finds no limit: only Linux has devices to pin memory for.
func ReadMemlock() Memlock { return Memlock{} }
