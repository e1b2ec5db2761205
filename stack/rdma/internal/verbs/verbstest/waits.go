package verbstest

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Serve polls and waits on a goroutine of its own, and passes each completion
// to handle. The result stops it and waits for it, as the test's end does.
func (d *Device) Serve(handle func(verbs.Completion) error) (stop func()) {
	var stopped atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		var batch [8]verbs.Completion
		for !stopped.Load() {
			n, err := d.Poll(batch[:])
			if err == nil && n == 0 {
				err = d.Wait()
			}
			for _, c := range batch[:n] {
				err = errors.Join(err, handle(c))
			}
			if err != nil {
				d.t.Error(err)
				return
			}
		}
	}()
	stop = func() {
		if !stopped.Swap(true) {
			d.Wake()
		}
		<-done
	}
	d.t.Cleanup(stop)
	return stop
}

func within[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(testenv.Patience):
		t.Fatalf("waited %v for %s", testenv.Patience, what)
		panic("unreachable")
	}
}

// Each Wake races with the start of a Wait.
func wakeEndsWait(t *testing.T, a, _ *Device) {
	for i := range 200 {
		a.Drain()
		if i%2 == 0 {
			a.Wake()
		}
		done := make(chan error, 1)
		go func() { done <- a.Wait() }()
		if i%2 == 1 {
			time.Sleep(time.Duration(i) * time.Microsecond)
			a.Wake()
		}
		must(t, "Wait", within(t, "Wake to end Wait", done))
	}
}

// What makes a completion happens after Poll came up empty, and before Wait.
func waitLooksOnceMore(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 64)
	wait := func(d *Device) {
		done := make(chan error, 1)
		go func() { done <- d.Wait() }()
		must(t, "Wait", within(t, "Wait to see what came before it", done))
	}
	for range 3 {
		to.Receive(receiveID, 1, 64)
		b.Drain()
		from.Send(sendID, nil)
		a.Expect(sendID, verbs.Success)
		wait(b)
		b.Expect(receiveID, verbs.Success)

		from.Send(sendID, nil)
		a.Drain()
		to.Receive(receiveID, 1, 64)
		wait(a)
		a.Expect(sendID, verbs.Success)
		b.Expect(receiveID, verbs.Success)
	}
}

func idleWaitParks(t *testing.T, a, b *Device) {
	from, to := Pair(a, b, 4, 64)
	to.Receive(receiveID, 2, 64)
	from.Send(sendID, nil)
	b.Expect(receiveID, verbs.Success)
	failed, _ := Pair(b, a, 4, 64)
	failed.Fail()

	var over atomic.Bool
	time.AfterFunc(5*settle, func() {
		over.Store(true)
		b.Wake()
	})
	waits := 0
	for ; !over.Load(); waits++ {
		b.Drain()
		must(t, "Wait", b.Wait())
	}
	if waits > 10 {
		t.Errorf("Wait returned %d times with nothing to do", waits)
	}
}

// Both ends park between any two messages. They keep one receive posted, and
// post it after they send, so some SENDs have to wait for it too.
func noWakeUpIsLost(t *testing.T, a, b *Device) {
	const rounds = 300
	dialer, listener := Pair(a, b, 2*rounds, 64)
	finished := make(chan struct{})
	bounce := func(e *End) func(verbs.Completion) error {
		again := []verbs.Receive{{ID: receiveID, Region: e.Receive(receiveID, 1, 64), Len: 64}}
		return func(c verbs.Completion) error {
			switch {
			case c.Status != verbs.Success:
				return fmt.Errorf("request %d: %v", c.ID, c.Status)
			case c.Imm == 2*rounds:
				close(finished)
				return nil
			}
			return errors.Join(e.PostSend([]verbs.Request{{Op: verbs.SendImm, Imm: c.Imm + 1}}), e.PostRecv(again))
		}
	}
	atDialer, atListener := bounce(dialer), bounce(listener)
	dialer.Post(verbs.Request{Op: verbs.SendImm, Imm: 1})
	defer a.Serve(atDialer)()
	defer b.Serve(atListener)()
	within(t, "the last round", finished)
}

// A completion of this end's own doing ends a Wait on another goroutine.
func postBesideWait(t *testing.T, a, b *Device) {
	const rounds = 50
	from, to := Pair(a, b, rounds+1, 64)
	to.Receive(receiveID, rounds, 64)
	ended := make(chan verbs.Completion, rounds+1)
	defer a.Serve(func(c verbs.Completion) error {
		ended <- c
		return nil
	})()
	for i := range uint64(rounds + 1) {
		time.Sleep(time.Duration(i) * 5 * time.Microsecond)
		from.Post(verbs.Request{ID: i, Signalled: true})
		want := verbs.Success
		if i == rounds { // it has no receive
			time.Sleep(settle)
			from.Fail()
			want = verbs.Flushed
		}
		if got := within(t, "a completion", ended); got.ID != i || got.Status != want {
			t.Fatalf("got %+v, want request %d to end with %q", got, i, want)
		}
	}
}
