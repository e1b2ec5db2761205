package rails_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestSuiteInMemory(t *testing.T) {
	n := stacktest.NewNetwork(0)
	near, far := addresses(nearIP, 3), addresses(farIP, 3)
	stacktest.Run(t, over(t, newMachine(n, near...), nil, near...), over(t, newMachine(n, far...), nil, far...), farIP(0)+":0")
}

// The clock is simulated, so these rates are exact.
func TestRailsAddUp(t *testing.T) {
	const ms = time.Millisecond
	for name, delays := range map[string][]time.Duration{
		"equal":                  {2 * ms, 2 * ms},
		"the dialled one slower": {8 * ms, 2 * ms},
		"the other one slower":   {2 * ms, 8 * ms},
		"four":                   {4 * ms, 4 * ms, 8 * ms, 16 * ms},
	} {
		inFabric(t, len(delays), func(t *testing.T, f *fabric) {
			var sum float64
			for rail, d := range delays {
				f.delay(rail, d)
				sum += pipeSize / d.Seconds()
			}
			near, far := f.connect()
			flow := startFlow(near, far, steady(period, 0))
			time.Sleep(500 * ms)
			before := flow.progress()
			time.Sleep(time.Second)
			if share := float64(flow.progress()-before) / sum; share < 0.9 {
				t.Errorf("%s: got %.2f of the rails' sum, want 0.9", name, share)
			}
			flow.stop(t, time.Second)
		})
	}
}

func TestSmallTrafficStaysOnOneRail(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		const trips = 100
		began := time.Now()
		for range trips {
			if err := exchange(near, far, "ping"); err != nil {
				t.Fatal(err)
			}
		}
		if took := time.Since(began); took != trips*2*time.Millisecond {
			t.Errorf("the round trips took %v, want only the wire's delay", took)
		}
		if first, second := railOf(near, 0), railOf(near, 1); first.SentBytes != trips*4 || second.SentBytes != 0 || second.State != "up" {
			t.Errorf("got %+v and %+v, want both up and all on the first", first, second)
		}
	})
}

type recycler struct{ times atomic.Int32 }

func (r *recycler) Recycle() { r.times.Add(1) }

// If the payload were copied, it would be recycled while the rails still stall.
func TestCountedPayloadsAreKeptAndNotCopied(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		f.stall(0)
		f.stall(1)
		var owner recycler
		text := pattern()[:64<<10]
		payload := new(stack.Block).Lend(text, &owner)
		must(near.WriteBuffers(stack.Buffers{payload}))
		payload.Release()
		if time.Sleep(time.Second); owner.times.Load() != 0 {
			t.Error("the payload was recycled before it had arrived")
		}
		f.resume(0)
		f.resume(1)
		got := make([]byte, len(text))
		if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, text) {
			t.Errorf("got other bytes, and the error %v", err)
		}
		if time.Sleep(time.Second); owner.times.Load() != 1 {
			t.Errorf("the payload was recycled %d times, want once", owner.times.Load())
		}
	})
}

func TestAReaderThatDoesNotReadHoldsLittle(t *testing.T) {
	for read, most := range map[int64]int{0: 128 << 10, 40 << 20: 16 << 20} {
		inFabric(t, 2, func(t *testing.T, f *fabric) {
			near, far := f.connect()
			go func() {
				must(io.CopyN(io.Discard, far, read))
			}()
			_ = near.SetWriteDeadline(time.Now().Add(5 * time.Second))
			var written int
			var err error
			for err == nil {
				var n int
				n, err = near.Write(pattern())
				written += n
			}
			if unread := written - int(read); !errors.Is(err, os.ErrDeadlineExceeded) || unread > most || unread < most/2 {
				t.Errorf("after %d bytes, the peer took %d unread (%v), want about %d", read, unread, err, most)
			}
		})
	}
}

func TestCloseDeliversWhatWasWrittenPastADeadRail(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		f.stall(0)
		text := pattern()[:64<<10]
		must(near.Write(text))
		near.Close()
		if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, text) {
			t.Errorf("got %d bytes and %v, want all %d and a clean end", len(got), err, len(text))
		}
	})
}
