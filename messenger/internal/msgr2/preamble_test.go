package msgr2

import (
	"errors"
	"testing"
)

// Run it with GOARCH=386 too, where these sizes overflow an int.
func TestLargestLengthsAreRefused(t *testing.T) {
	for _, length := range []uint32{1<<31 - 1, 1 << 31, 1<<32 - 1} {
		var p preamble
		p.announceMessage(int(length), int(length), 2)
		d := Decoder{maxMessage: 1 << 20}
		if err := d.begin(p.wire[:]); !errors.Is(err, ErrTooLarge) {
			t.Errorf("two segments of %d bytes: got %v, want ErrTooLarge", length, err)
		}
	}
}
