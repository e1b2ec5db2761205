package rdma

import (
	"fmt"
	"io"
	"testing"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

// roundTrip sends request and takes its echo, as a messenger would.
func roundTrip(t testing.TB, s stack.Socket, request, scratch stack.Buffers) {
	if _, err := s.WriteBuffers(request); err != nil {
		t.Fatal(err)
	}
	for left := request.Len(); left > 0; {
		got, err := s.ReadBuffers(scratch[:0], 64<<10)
		if err != nil {
			t.Fatal(err)
		}
		left -= got.Len()
		got.Release()
	}
}

// BenchmarkRoundTrip is between two processes on shm, beside idle connections.
func BenchmarkRoundTrip(b *testing.B) {
	for _, idle := range []int{0, 1000} {
		b.Run(fmt.Sprint("idle=", idle), func(b *testing.B) {
			a, s, _ := dialChild(b, onShm, "echo", Options{})
			for range idle {
				other, err := a.Dial(b.Context(), s.RemoteAddr().String())
				if err != nil {
					b.Fatal(err)
				}
				go readError(other) //nolint:errcheck // ends with the stack
			}
			request, scratch := stack.Buffers{stack.Borrow(pattern(128))}, make(stack.Buffers, 0, 8)
			var times perfcounters.Histogram
			b.ReportAllocs()
			for last := a.clock.Now(); b.Loop(); {
				roundTrip(b, s, request, scratch)
				now := a.clock.Now()
				times.Observe(now.Since(last))
				last = now
			}
			b.ReportMetric(float64(times.Load().Quantile(0.5)), "p50-ns")
			b.ReportMetric(float64(times.Load().Quantile(0.99)), "p99-ns")
		})
	}
}

// BenchmarkBulk keeps 8 MiB in flight to another process on shm.
func BenchmarkBulk(b *testing.B) {
	for _, memory := range []string{"exported", "heap"} {
		b.Run(memory, func(b *testing.B) {
			_, s, _ := dialChild(b, onShm, "sink", Options{})
			piece := stack.Borrow(make([]byte, 1<<20))
			if memory == "exported" {
				piece, _ = s.Alloc(1 << 20)
				defer piece.Release()
			}
			copy(piece.Bytes(), pattern(1<<20))
			src, ack := stack.Buffers{piece}, make([]byte, 1)
			b.SetBytes(1 << 20)
			b.ReportAllocs()
			for sent := 1; b.Loop(); sent++ {
				_, err := s.WriteBuffers(src)
				if err == nil && sent >= 8 {
					_, err = io.ReadFull(s, ack)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkSteps plays both ends of a round trip on one goroutine. Nothing waits
// and no cache line moves, so it shows the work alone; callgrind can count it.
func BenchmarkSteps(b *testing.B) {
	l := fabric(onShm).link(b, Options{})
	message, scratch := stack.Buffers{stack.Borrow(pattern(184))}, make(stack.Buffers, 0, 8)
	pass := func(from, to stack.Socket) {
		_, err := from.TryWriteBuffers(message)
		if err == nil {
			scratch, err = to.ReadBuffers(scratch[:0], 64<<10)
		}
		if err != nil {
			b.Fatal(err)
		}
		scratch.Release()
	}
	for b.Loop() {
		pass(l.near, l.far)
		pass(l.far, l.near)
	}
}
