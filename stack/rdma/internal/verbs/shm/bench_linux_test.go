package shm

import (
	"fmt"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

// addIdlePairs gives d queue pairs that have gone quiet.
func addIdlePairs(t testing.TB, d *verbstest.Device, n int) (near, far []*verbstest.End) {
	other := open(t)
	for range n {
		a, b := verbstest.Pair(d, other, 4, 64)
		near, far = append(near, a), append(far, b)
	}
	for range 2 * idleLooks {
		d.Drain()
	}
	return near, far
}

// One operation is a whole round trip to another process. A 64 B message is 150 B in its frame.
func BenchmarkRoundTrip(b *testing.B) {
	for _, c := range []struct{ size, idle int }{{8, 0}, {64, 0}, {150, 0}, {150, 1000}, {4096, 0}} {
		b.Run(fmt.Sprintf("size=%d/idle=%d", c.size, c.idle), func(b *testing.B) {
			d := open(b)
			addIdlePairs(b, d, c.idle)
			_, e := dialChild(b, d, spinning, false)
			end := newBouncer(e.QueuePair, e.Memory(echoDepth*echoMaxSend))
			check(b, e.PostRecv(end.receives))
			message := make([]byte, c.size)
			b.ReportAllocs()
			for b.Loop() {
				check(b, end.send(message))
				_, err := end.next(d.Device, true)
				check(b, err)
			}
		})
	}
}

func BenchmarkEmptyPoll(b *testing.B) {
	for _, idle := range []int{1, 10, 100, 1000} {
		b.Run(fmt.Sprintf("pairs=%d", idle), func(b *testing.B) {
			d := open(b)
			addIdlePairs(b, d, idle)
			var batch [16]verbs.Completion
			for b.Loop() {
				_, err := d.Poll(batch[:])
				check(b, err)
			}
		})
	}
}

// One operation pulls 1 MiB of another process's 8 MiB.
func BenchmarkRead(b *testing.B) {
	const size = 1 << 20
	for _, piece := range []int{64 << 10, size} {
		b.Run(fmt.Sprintf("piece=%dK", piece>>10), func(b *testing.B) {
			d := open(b)
			_, e := dialChild(b, d, parking, true)
			read := []verbs.Request{{Op: verbs.Read, Signalled: true, Region: e.Memory(size), Len: piece, RKey: 1}}
			var batch [1]verbs.Completion
			b.SetBytes(size)
			b.ReportAllocs()
			for r := &read[0]; b.Loop(); {
				for r.Off = 0; r.Off < size; r.Off += piece {
					check(b, e.PostSend(read))
					if n, err := d.Poll(batch[:]); n != 1 || batch[0].Status != verbs.Success {
						b.Fatalf("got %+v and %v", batch[:n], err)
					}
					r.RemoteAddr = (r.RemoteAddr + uint64(piece)) % exportSize
				}
			}
		})
	}
}
