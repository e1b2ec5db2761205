//go:build linux && (amd64 || arm64) && !race

package posix_test

import (
	"io"
	"slices"
	"testing"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

func TestRoundTripsAllocateNothing(t *testing.T) {
	for _, pieces := range []int{1, 3, 500} {
		near, far := pair(t, posix.Options{})
		src := slices.Repeat(stack.Buffers{stack.Borrow(make([]byte, 64))}, pieces)
		go func() {
			for p := make([]byte, src.Len()); ; {
				if _, err := io.ReadFull(far, p); err != nil {
					return
				}
				_, _ = far.Write(p)
			}
		}()
		var dst stack.Buffers
		got := testing.AllocsPerRun(200, func() {
			_, err := near.WriteBuffers(src)
			for dst = dst[:0]; err == nil && dst.Len() < src.Len(); {
				dst, err = near.ReadBuffers(dst, 64<<10)
			}
			must(t, err)
			dst.Release()
		})
		if got != 0 {
			t.Errorf("%d pieces: %v allocations a round trip, want 0", pieces, got)
		}
	}
}
