//go:build !amd64 || purego

package crc32c

// Update returns sum, continued over p.
func Update(sum uint32, p []byte) uint32 { return portable(sum, p) }
