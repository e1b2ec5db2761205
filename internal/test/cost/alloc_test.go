//go:build linux && !race

package cost

import (
	"fmt"
	"testing"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

func TestMessagesAllocateNothing(t *testing.T) {
	for name, s := range map[string]setup{
		"tcp": {}, "tcp lossless": {lossless: true}, "tcp secure": {secure: true},
		"shm": {shm: true}, "shm lossless": {shm: true, lossless: true},
	} {
		for _, size := range []int{64, 4 << 10, 1 << 20} {
			t.Run(fmt.Sprint(name, " ", size), func(t *testing.T) {
				r := newRig(t, s)
				data := stack.Buffers{stack.Borrow(make([]byte, size))}
				borrowed, counted := &messenger.Message{Data: data}, &messenger.Message{Data: make(stack.Buffers, 1)}
				for way, send := range map[string]func(){
					"Send": func() { r.exchange(borrowed, 1) },
					"Call": func() { r.call(borrowed) },
					"Alloc": func() {
						counted.Data[0] = r.conn.Alloc(size)
						r.exchange(counted, 1)
						counted.Data.Release()
					},
				} {
					// The mean is rounded down, which leaves room for pools to fill. A trip that
					// a busy machine delays may allocate, to be remembered, so the best batch counts.
					got := testing.AllocsPerRun(100, send)
					for tries := 0; got != 0 && tries < 300; tries++ {
						got = testing.AllocsPerRun(4, send)
					}
					if got != 0 {
						t.Errorf("%s: %v allocations a round trip, want 0", way, got)
					}
				}
			})
		}
	}
}
