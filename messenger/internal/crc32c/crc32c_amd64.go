//go:build !purego

package crc32c

import "golang.org/x/sys/cpu"

var (
	hasCRC32   = cpu.X86.HasSSE42
	hasFolding = cpu.X86.HasSSE42 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512VPCLMULQDQ
)

// Update returns sum, continued over p.
//
//go:noescape
func Update(sum uint32, p []byte) uint32
