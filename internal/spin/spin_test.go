package spin

import (
	"math"
	"runtime"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

// These tests run on synctest's clock, which moves only when a poll sleeps.
// Two goroutines are running, as far as there are processors.
func simulate(t *testing.T, processors uint64, test func(t *testing.T, s *Spinner)) {
	synctest.Test(t, func(t *testing.T) {
		s := New(10 * time.Millisecond)
		s.census = func() (uint64, uint64) { return min(2, processors), processors }
		s.quota = math.MaxUint64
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
	waking  time.Duration // what a sleep adds to a wait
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
		time.Sleep(l.answer - time.Since(began) + l.waking)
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
		"10,000 messages a second":       {sources: 1, answer: 100 * time.Microsecond, poll: 10 * time.Microsecond},
		"a sleep adds a tenth":           {sources: 1, answer: 150 * time.Microsecond, poll: 10 * time.Microsecond, waking: 15 * time.Microsecond},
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

func TestSpinsAsLongAsAnswersTakeWhereSleepingIsDear(t *testing.T) {
	emulated := load{sources: 1, answer: 600 * time.Microsecond, poll: 100 * time.Microsecond, waking: 2 * time.Millisecond}
	simulate(t, 3, func(t *testing.T, s *Spinner) {
		if got := emulated.run(s, 5*time.Second); got.found < 0.95 {
			t.Errorf("found %.2f by spinning, want 0.95", got.found)
		}
		start := time.Now()
		s.Spin(0, func() bool { time.Sleep(emulated.poll); return false })
		if spun, most := time.Since(start), 3*(emulated.answer+emulated.waking); spun > most {
			t.Errorf("spun for %v when the answers stopped, want at most %v", spun, most)
		}

		// The same pace, but no longer because of the sleeps.
		steady := load{sources: 1, answer: emulated.answer + emulated.waking, poll: emulated.poll}
		if got := steady.run(s, time.Minute); got.spinning > 0.01 {
			t.Errorf("spun for %.3f of the time, want at most 0.01", got.spinning)
		}
	})
}

func TestKeepsSpinningWhereSleepsSlowTheTraffic(t *testing.T) {
	pipelined := load{sources: 1, answer: 100 * time.Microsecond, poll: 10 * time.Microsecond, waking: 40 * time.Microsecond}
	simulate(t, 3, func(t *testing.T, s *Spinner) {
		if got := pipelined.run(s, time.Second); got.found < 0.98 {
			t.Errorf("found %.3f by spinning, want 0.98", got.found)
		}
	})
}

func TestQuotaIsTheLowestOfAnyGroup(t *testing.T) {
	const v2, v1 = "sys/fs/cgroup/", "sys/fs/cgroup/cpu/"
	for name, tt := range map[string]struct {
		groups string
		files  map[string]string
		want   uint64
	}{
		"no cgroups":           {"", nil, math.MaxUint64},
		"no limit":             {"0::/a\n", map[string]string{v2 + "a/cpu.max": "max 100000\n"}, math.MaxUint64},
		"rounded down":         {"0::/a\n", map[string]string{v2 + "a/cpu.max": "150000 100000\n"}, 1},
		"the parent is lower":  {"0::/a/b\n", map[string]string{v2 + "a/b/cpu.max": "8 1\n", v2 + "a/cpu.max": "3 1\n"}, 3},
		"a container's root":   {"0::/../host\n", map[string]string{v2 + "cpu.max": "50000 100000\n"}, 0},
		"version 1":            {"2:cpuset:/b\n1:cpu,cpuacct:/a\n", map[string]string{v1 + "a/cpu.cfs_quota_us": "4\n", v1 + "a/cpu.cfs_period_us": "2\n"}, 2},
		"version 1, unlimited": {"1:cpu:/\n", map[string]string{v1 + "cpu.cfs_quota_us": "-1\n", v1 + "cpu.cfs_period_us": "2\n"}, math.MaxUint64},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(tt.groups)}}
		for file, text := range tt.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := quota(root); got != tt.want {
			t.Errorf("%s: got %d, want %d", name, got, tt.want)
		}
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
	simulate(t, 8, func(t *testing.T, s *Spinner) {
		s.quota = 1
		if got := quickPeer.run(s, 10*time.Millisecond); got.spinning != 0 {
			t.Errorf("with a quota of one processor: got %+v, want no spinning", got)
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
