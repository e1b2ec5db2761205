//go:build !purego

package crc32c

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOlderProcessors(t *testing.T) {
	defer func(crc32, folding bool) { hasCRC32, hasFolding = crc32, folding }(hasCRC32, hasFolding)
	hasFolding = false
	agreesWithPortable(t)
	hasCRC32 = false
	agreesWithPortable(t)
}

// A registered chunk may end where its mapping does.
func TestReadsNothingOutside(t *testing.T) {
	page := os.Getpagesize()
	mapped, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(mapped) //nolint:errcheck // of a whole mapping
	inside := mapped[page : 2*page]
	if err := unix.Mprotect(inside, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	for n := range page + 1 {
		if first, last := Update(1, inside[:n]), Update(1, inside[page-n:]); first != last {
			t.Fatalf("%d zeros: got %#x at the start and %#x at the end", n, first, last)
		}
	}
}
