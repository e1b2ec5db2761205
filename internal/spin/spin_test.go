package spin

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, which moves only when a poll sleeps.
// Two goroutines are running, as far as there are processors.
func simulate(t *testing.T, processors uint64, test func(t *testing.T, s *Spinner)) {
	synctest.Test(t, func(t *testing.T) {
		s := New(0)
		s.census = func() (uint64, uint64) { return min(2, processors), processors }
		test(t, s)
	})
}

func TestCensusFollowsTheRuntime(t *testing.T) {
	for _, want := range []int{1, 3} {
		before := runtime.GOMAXPROCS(want)
		if running, processors := new(census).take(); running < 1 || running > processors || processors != uint64(want) {
			t.Errorf("got %d running on %d processors, want 1 or more on %d", running, processors, want)
		}
		runtime.GOMAXPROCS(before)
	}
}

// A load is a run of waits.
type load struct {
	sources int
	answer  time.Duration // how long after a wait begins there is something to find
	poll    time.Duration // how long one poll takes
}

var (
	quickPeer = load{sources: 1, answer: 20 * time.Microsecond, poll: 10 * time.Microsecond}
	slowPeer  = load{sources: 1, answer: time.Millisecond, poll: 10 * time.Microsecond}
)

type outcome struct {
	found, spinning float64       // shares of the waits, and of the time
	longestAwake    time.Duration // without a sleep
}

func (l load) run(s *Spinner, length time.Duration) outcome {
	var waits, found int
	var spinning, longest time.Duration
	start := time.Now()
	for woke := start; time.Since(start) < length; waits++ {
		began := time.Now()
		ok := s.Spin(uint64(waits%l.sources), func() bool {
			time.Sleep(l.poll)
			return time.Since(began) >= l.answer
		})
		spinning += time.Since(began)
		longest = max(longest, time.Since(woke))
		if ok {
			found++
			continue
		}
		time.Sleep(l.answer - time.Since(began))
		woke = time.Now()
	}
	return outcome{float64(found) / float64(waits), float64(spinning) / float64(length), longest}
}

func TestSpinsForAQuickPeerButSleepsWhenNoProcessorIsFree(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *Spinner) {
		if got := quickPeer.run(s, 100*time.Millisecond); got.found < 0.9 || got.longestAwake > crowdedTurns*turn+DefaultLimit {
			t.Errorf("got %+v, want 90%% found and a sleep every %v", got, crowdedTurns*turn)
		}
	})
}

func TestNeedNotSleepBesideAFreeProcessor(t *testing.T) {
	simulate(t, 3, func(t *testing.T, s *Spinner) {
		if got := quickPeer.run(s, 100*time.Millisecond); got.longestAwake < 99*time.Millisecond {
			t.Errorf("got %+v, want no sleep once it spins", got)
		}
	})
}

func TestBacksOffAndComesBack(t *testing.T) {
	for name, bad := range map[string]load{
		"slow peer":                      slowPeer,
		"a yield loses the core for 3ms": {sources: 1, answer: 100 * time.Microsecond, poll: 3 * time.Millisecond},
		"several busy sockets":           {sources: 2, answer: 100 * time.Microsecond, poll: 10 * time.Microsecond},
	} {
		simulate(t, 2, func(t *testing.T, s *Spinner) {
			if got := bad.run(s, 5*time.Second); got.spinning > 0.01 {
				t.Errorf("%s: spun for %.3f of the time, want at most 0.01", name, got.spinning)
			}
			quickPeer.run(s, longestPause)
			if got := quickPeer.run(s, 10*time.Millisecond); got.found < 0.9 {
				t.Errorf("after %s: found %.2f by spinning, want 0.9", name, got.found)
			}
		})
	}
}

func TestAnOccasionalMissCostsNoPause(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *Spinner) {
		for range 20 {
			slowPeer.run(s, 1)
			if got := quickPeer.run(s, 2*time.Millisecond); got.found < 0.9 {
				t.Fatalf("found %.2f by spinning, want 0.9", got.found)
			}
		}
	})
}

func TestNeverSpins(t *testing.T) {
	simulate(t, 1, func(t *testing.T, s *Spinner) {
		if got := quickPeer.run(s, 10*time.Millisecond); got.spinning != 0 {
			t.Errorf("with one processor: got %+v, want no spinning", got)
		}
	})
	simulate(t, 2, func(t *testing.T, _ *Spinner) {
		if got := quickPeer.run(New(-1), 10*time.Millisecond); got.spinning != 0 {
			t.Errorf("with a negative limit: got %+v, want no spinning", got)
		}
	})
}

func TestOneSpinnerAtATime(t *testing.T) {
	simulate(t, 2, func(t *testing.T, s *Spinner) {
		quickPeer.run(s, turn/2)
		var second bool
		first := s.Spin(0, func() bool {
			second = s.Spin(0, func() bool { return true })
			return true
		})
		if !first || second {
			t.Errorf("first and second spun: %v, %v, want true, false", first, second)
		}
	})
}

func TestOnlyBriefCallsHoldAProcessor(t *testing.T) {
	for name, tt := range map[string]struct {
		inCalls []uint64 // over and over
		want    uint64   // at the last of them
	}{
		"two are blocked for good":       {[]uint64{2}, 0},
		"a third makes call after call":  {[]uint64{2, 3, 3, 3}, 1},
		"the same with nothing to block": {[]uint64{0, 1, 1, 1}, 1},
	} {
		var c census
		var got uint64
		for i := range 2 * censusWindow {
			got = c.briefCalls(tt.inCalls[i%len(tt.inCalls)])
		}
		if got != tt.want {
			t.Errorf("%s: got %d, want %d", name, got, tt.want)
		}
	}
}
