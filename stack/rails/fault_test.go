package rails_test

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const failover = 2 * time.Second

func TestTrafficGoesOnWithoutARail(t *testing.T) {
	faults := map[string]func(*fabric, int){
		"silent": (*fabric).stall,
		"reset":  func(f *fabric, rail int) { f.cut(rail); f.stall(rail) },
	}
	traffic := map[string]func() (int, time.Duration){"small": steady(64, 10*time.Millisecond), "bulk": steady(200<<10, 50*time.Millisecond)}
	for fault, strike := range faults {
		for kind, next := range traffic {
			for rail := range 2 {
				t.Run(fmt.Sprintf("%s/%s/%d", fault, kind, rail), func(t *testing.T) {
					inFabric(t, 2, func(t *testing.T, f *fabric) { testFailover(t, f, rail, strike, next) })
				})
			}
		}
	}
}

func testFailover(t *testing.T, f *fabric, rail int, strike func(*fabric, int), next func() (int, time.Duration)) {
	near, far := f.connect()
	there, back := startFlow(near, far, next), startFlow(far, near, next)
	time.Sleep(200 * time.Millisecond)
	strike(f, rail)
	time.Sleep(3500 * time.Millisecond)
	for _, st := range []stack.Diagnoser{f.dialer, f.listener} {
		found := st.Diagnose()
		if len(found) != 1 || found[0].Cause != stack.RailDown {
			t.Fatalf("got %+v, want one rail_down", found)
		}
		wantText(t, found[0].Detail, nearIP(rail))
	}
	if got := railOf(near, rail); got.State != "down" || got.Health != 875 {
		t.Errorf("got %+v, want it down with one fault", got)
	}

	// Only a rail that is back can take over from the other.
	f.resume(rail)
	time.Sleep(2 * time.Second)
	if found := append(f.dialer.Diagnose(), f.listener.Diagnose()...); len(found) > 0 {
		t.Errorf("got %+v after the repair", found)
	}
	strike(f, 1-rail)
	time.Sleep(200 * time.Millisecond)
	there.stop(t, failover)
	back.stop(t, failover)
}

func TestAnIdleSocketFindsADeadRail(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, _ := f.connect()
		time.Sleep(time.Minute)
		f.stall(1)
		if time.Sleep(7 * time.Second); railOf(near, 1).State != "down" {
			t.Errorf("got %+v, want it down", railOf(near, 1))
		}
	})
}

// A frozen peer is for the messenger's keepalive to judge.
func TestSilenceOnEveryRailBlamesNone(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		flow := startFlow(near, far, steady(50<<10, 100*time.Millisecond))
		f.stall(0)
		f.stall(1)
		time.Sleep(time.Minute)
		f.resume(0)
		f.resume(1)
		flow.stop(t, time.Minute+time.Second)
		if a, b := railOf(near, 0), railOf(near, 1); a.Failures+b.Failures > 0 {
			t.Errorf("got %+v and %+v, want no failure", a, b)
		}
	})
}

func TestLosingTheLastRailEndsTheSocket(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		f.cut(0)
		f.cut(1)
		for _, s := range []stack.Socket{near, far} {
			if _, err := io.ReadAll(s); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("got %v, want a reset", err)
			}
		}
	})
}

func TestAFlappingRailIsAvoidedForLongerAndThenForgiven(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, _ := f.connect()
		var last time.Duration
		for flap := 1; flap <= 5; flap++ {
			f.cut(1)
			began := time.Now()
			for time.Sleep(time.Millisecond); railOf(near, 1).State != "up"; {
				time.Sleep(10 * time.Millisecond)
			}
			avoided := time.Since(began)
			if got := railOf(near, 1).Health; avoided < last*3/2 || got != 1000-125*flap {
				t.Errorf("flap %d: out of use for %v after %v, with health %d", flap, avoided, last, got)
			}
			last = avoided
		}
		if time.Sleep(3 * time.Minute); railOf(near, 1).Health != 1000 {
			t.Errorf("got %+v, want full health", railOf(near, 1))
		}
	})
}

func TestARailThatKeepsPausingIsAvoided(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		flow := startFlow(near, far, steady(200<<10, 50*time.Millisecond))
		for pauses := 0; pauses < 10 && railOf(near, 1).State == "up"; pauses++ { // one in which the rail is idle goes unseen
			f.stall(1)
			time.Sleep(500 * time.Millisecond)
			f.resume(1)
			time.Sleep(300 * time.Millisecond)
		}
		got := railOf(near, 1)
		wantText(t, got.State+": "+got.Fault, "avoided: it keeps pausing")
		flow.stop(t, failover)
	})
}

func TestDialTakesAnotherRailWhenItsAddressIsDead(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		f.connect()
		f.stall(0)
		began := time.Now()
		near, far := f.connect()
		if err := exchange(near, far, "ping"); err != nil || time.Since(began) > failover {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		if got := near.RemoteAddr().String(); got != firstEndpoint || far.LocalAddr().String() != firstEndpoint {
			t.Errorf("got the addresses %s and %v, want the one that was dialled", got, far.LocalAddr())
		}
	})
}

func TestCountersFollowEachRail(t *testing.T) {
	inFabric(t, 2, func(t *testing.T, f *fabric) {
		near, far := f.connect()
		flow := startFlow(near, far, steady(500<<10, 50*time.Millisecond))
		time.Sleep(200 * time.Millisecond)
		f.stall(1)
		time.Sleep(failover)
		flow.stop(t, failover)
		time.Sleep(time.Second)
		first, second := f.section(0), f.section(1)
		if first["sent_bytes"]+second["sent_bytes"]-first["resent_bytes"] != int64(flow.progress()) || first["resent_bytes"] == 0 {
			t.Errorf("got %v and %v, which do not add up to %d bytes with some sent again", first, second, flow.progress())
		}
		if first["sockets_up"] != 1 || first["health"] != 1000 || second["sockets_down"] != 1 || second["failures"] != 1 || second["health"] != 875 {
			t.Errorf("got %v and %v, want the second rail down", first, second)
		}
	})
}

// section returns the dialer's counters for a rail.
func (f *fabric) section(rail int) map[string]int64 {
	values := map[string]int64{}
	for _, section := range f.counters.Snapshot() {
		for _, sample := range section.Samples {
			if section.Labels["rail"] == nearIP(rail) {
				values[sample.Name] = int64(sample.Count) + sample.Level
			}
		}
	}
	return values
}
