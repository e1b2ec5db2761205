package rails_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// growWindow sends enough from near to far to open the window to about 16 MB.
func growWindow(near, far stack.Socket) {
	go func() {
		for range 16 {
			must(near.Write(pattern()[:period]))
		}
	}()
	must(io.CopyN(io.Discard, far, 16*period))
	time.Sleep(2 * time.Second)
}

func TestStackCloseDeliversSmallWritesToAPeerThatIsNotReading(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		growWindow(near, far)
		const size, count = 10, 3500
		text := pattern()[:size*count]
		for i := range count {
			must(near.Write(text[i*size:][:size]))
		}
		f.dialer.Close()
		if got, err := io.ReadAll(far); err != nil || !bytes.Equal(got, text) {
			t.Errorf("got %d bytes and %v, want all %d and a clean end", len(got), err, len(text))
		}
	})
}

func TestCloseResendsNothingOnHealthyRails(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		f.delay(1, 20*time.Millisecond)
		must(near.Write([]byte("last words")))
		near.Close()
		must(io.ReadAll(far))
		time.Sleep(time.Second)
		for rail := range 2 {
			if got := f.section(rail); got["resent_bytes"] != 0 || got["failures"] != 0 {
				t.Errorf("rail %d: got %v, want no resent bytes and no failure", rail, got)
			}
		}
	})
}

func TestCloseDoesNotWaitForAnUnusedSilentRail(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		f.connect()
		f.stall(1)
		began := time.Now()
		if f.dialer.Close(); time.Since(began) > 10*time.Millisecond {
			t.Errorf("Close took %v, want one round trip", time.Since(began))
		}
	})
}

// TestCloseDuringAFault closes a socket at a random moment of a rail's failure, with traffic both ways.
func TestCloseDuringAFault(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			inFabric(t, 2, func(t *testing.T, f *fabric) { closeDuringAFault(t, f, random) })
		})
	}
}

func closeDuringAFault(t *testing.T, f *fabric, random *rand.Rand) {
	near, far := f.connect()
	if random.IntN(2) == 0 {
		near, far = far, near
	}
	pause := func() time.Duration { return time.Duration(random.IntN(1<<random.IntN(20))) * time.Microsecond }
	fault, rail := []func(int){f.cut, f.stall}[random.IntN(2)], random.IntN(2)
	defer time.AfterFunc(pause(), func() { fault(rail) }).Stop()
	time.AfterFunc(pause(), func() { near.Close() })

	var tasks sync.WaitGroup
	var got []byte
	var readErr error
	tasks.Go(func() { got, readErr = io.ReadAll(far) })
	tasks.Go(func() { _, _ = far.Write(pattern()) }) // it fails once near has closed
	var owner recycler
	text, written := pattern()[:period], 0
	payload := new(stack.Block).Lend(text, &owner)
	for err := error(nil); err == nil && written < len(text); {
		var n int64
		n, err = near.WriteBuffers(stack.Buffers{payload.Slice(written, min(len(text), written+1+random.IntN(1<<random.IntN(19))))})
		written += int(n)
	}
	payload.Release()
	if tasks.Wait(); readErr != nil || !bytes.Equal(got, text[:written]) {
		t.Errorf("got %d bytes and %v, want %d and a clean end", len(got), readErr, written)
	}
	f.dialer.Close()
	if f.listener.Close(); owner.times.Load() != 1 {
		t.Errorf("the payload was recycled %d times, want once", owner.times.Load())
	}
}
