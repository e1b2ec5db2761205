package poll

import (
	"errors"
	"testing"

	"github.com/asyncmsgr/msgr/internal/spin"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
)

func start(t *testing.T) *Dispatcher {
	host := fake.New()
	device, err := host.Open("fake0")
	if err != nil {
		t.Fatal(err)
	}
	d := New(device, spin.New(0), clock.New(), func(err error) { t.Error(err) })
	d.Start()
	t.Cleanup(func() {
		d.Close()
		if err := errors.Join(device.Close(), host.Check()); err != nil {
			t.Error(err)
		}
	})
	return d
}

func join(t *testing.T, d *Dispatcher) *Member {
	m := new(Member)
	if err := d.Join(m, nil); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestClosedQueuePairsCompletionsReachNoOther(t *testing.T) {
	d := start(t)
	old := join(t, d)
	d.Leave(old)
	fresh := join(t, d)
	if slotOf(fresh.ID) != slotOf(old.ID) {
		t.Fatal("the slot was not used again")
	}
	if d.members.find(old.ID|^memberMask) != nil || d.members.find(fresh.ID|^memberMask) != fresh {
		t.Error("completions go to the wrong member")
	}
}

func TestStoppedDispatcherTakesNoMember(t *testing.T) {
	d := start(t)
	d.Stop()
	if err := d.Join(new(Member), nil); err == nil {
		t.Error("a member joined, and nobody would fail it")
	}
}

func TestIdleDispatcherNeedsNoTimer(t *testing.T) {
	d := start(t)
	m, woken := join(t, d), make(chan struct{})
	m.Reader.Arm()
	go func() {
		d.Await(m, &m.Reader)
		close(woken)
	}()
	testenv.Eventually(t, "the poller and the standby goroutine to sleep", func() bool {
		return d.parked.Load() && (d.standbyAsleep.Load() || d.sleepers.Load() == 1) && !d.Polling()
	})
	m.Reader.Notify()
	<-woken

	testenv.Eventually(t, "the standby goroutine to sleep in the device", d.parked.Load)
}

func TestStopEndsASpin(t *testing.T) {
	d := start(t)
	d.Stop()
	d.standby.Wait()
	if !d.spinPoll() || d.idle(true) {
		t.Error("a spin goes on after Stop")
	}
}
