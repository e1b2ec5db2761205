// Package spin decides whether, and for how long, a goroutine should busy-poll before
// it sleeps. Sleeping and waking cost more than a short round trip, but spinning
// occupies a core, possibly the one that the peer needs to reply.
//
// A [Spinner] adapts by measuring. It keeps an account of the time that brief spins
// save and waste, and pauses spinning when they lose (account.go). It also runs trials
// of not spinning and of spinning longer, and keeps whichever makes traffic faster
// (pace.go). It backs off when processors are scarce (census.go, quota.go).
package spin

import (
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"
)

// DefaultLimit is the longest spin unless the user says otherwise.
const DefaultLimit = 200 * time.Microsecond

const (
	// brief is the usual spin. On an ordinary machine it is longer than a sleeping
	// peer takes to wake.
	brief = DefaultLimit

	// soleWaits is how many waits in a row must be for one source before it
	// gets to spin. With more sources busy, a core is better spent on them.
	soleWaits = 8

	// A spinning thread yields its core every yieldAlone. Once a yield lasts
	// takenYield, which shows that another thread ran, it yields every yieldShared.
	// Yielding delays anything that arrives meanwhile, so it is kept rare on an
	// unshared core.
	yieldAlone  = 10 * time.Microsecond
	yieldShared = 2 * time.Microsecond
	takenYield  = 3 * time.Microsecond

	// turn is how long a goroutine may spin without entering the scheduler. Meanwhile
	// there may be no thread serving the process's timers and other sockets, and the
	// runtime would preempt it only after 10 ms.
	turn = time.Millisecond

	// crowdedTurns is how many turns in a row must end with every processor busy
	// before the spinner sleeps. Once may be chance.
	crowdedTurns = 3
)

// A Spinner lets one goroutine at a time spin. A stack, or each of its workers, has one.
type Spinner struct {
	_ cpu.CacheLinePad

	limit  time.Duration
	epoch  time.Time
	census func() (busy, processors uint64) // for whoever is spinning
	quota  uint64                           // processors

	source   atomic.Uint64 // of the latest wait
	streak   atomic.Int32  // waits in a row for that source, up to soleWaits
	spinning atomic.Bool   // whoever sets it owns the fields below

	account    account
	pace       pace
	yieldEvery time.Duration
	turnEnds   time.Duration // since epoch; 0 between turns
	crowded    int           // turns in a row that ended with no processor free

	_ cpu.CacheLinePad
}

// New returns a Spinner whose spins last up to limit.
// Zero means DefaultLimit, and a negative limit means never to spin.
func New(limit time.Duration) *Spinner {
	if limit == 0 {
		limit = DefaultLimit
	}
	return &Spinner{
		limit: limit, epoch: time.Now(), census: new(census).take, quota: quota(os.DirFS("/")),
		account: newAccount(min(limit, brief)), yieldEvery: yieldShared,
	}
}

// Spin calls poll, which must not block, until it returns true, and reports
// whether it did. Spin may give up without calling poll at all. After false
// the caller must go on to sleep, not call Spin again.
//
// Call it after a poll of your own has found nothing. source names what poll
// looks at, such as one socket; a poll that serves the whole stack passes 0.
func (s *Spinner) Spin(source uint64, poll func() bool) bool {
	if s.limit < 0 || s.quota < 2 || !s.sole(source) || !s.spinning.CompareAndSwap(false, true) {
		return false
	}
	defer s.spinning.Store(false)

	start := time.Since(s.epoch)
	switch s.pace.wait(start, s.limit); s.pace.manner {
	case sleepy:
		s.turnEnds = 0
		return false
	case patient:
		found, _ := s.pollUntil(start, start+s.pace.reach, poll)
		return found
	}
	if !s.account.open(start) {
		return false
	}
	reach := min(s.limit, brief)
	found, now := s.pollUntil(start, start+reach, poll)
	if now-start > reach {
		// This is a loss even if poll succeeded: another thread had the core
		// meanwhile, and a sleeper would have been woken sooner.
		s.account.lose(now, now-start)
		s.pace.missed(now - start)
	} else if found {
		s.account.gain()
		s.pace.found(now-start, s.yieldEvery == yieldShared)
	}
	return found
}

// pollUntil returns when poll is true, the deadline has passed, or the turn is over.
func (s *Spinner) pollUntil(now, deadline time.Duration, poll func() bool) (found bool, ended time.Duration) {
	for yielded := now; ; {
		// Check on every pass. At the start alone, a goroutine that was just woken
		// would often still be running.
		if !s.inTurn(now) {
			s.turnEnds = 0
			return false, now
		}
		found = poll()
		if now = time.Since(s.epoch); now > deadline {
			s.turnEnds = 0
			return found, now
		}
		if found {
			return true, now
		}
		if now-yielded >= s.yieldEvery {
			yieldThread()
			if yielded, s.yieldEvery = time.Since(s.epoch), yieldAlone; yielded-now >= takenYield {
				s.yieldEvery = yieldShared
			}
		}
	}
}

// sole notes a wait, and reports whether its source is the only busy one.
func (s *Spinner) sole(source uint64) bool {
	if s.source.Load() != source {
		s.source.Store(source)
		s.streak.Store(0)
		return false
	}
	return s.streak.Load() >= soleWaits || s.streak.Add(1) >= soleWaits
}

// inTurn reports whether spinning may continue, and starts a new turn when one ends.
// It forces a sleep only while no other processor is free to serve the process's
// sockets and timers, because the kernel tends to wake a sleeper on its peer's core.
func (s *Spinner) inTurn(now time.Duration) bool {
	if now < s.turnEnds {
		return true
	}
	busy, processors := s.census()
	processors = min(processors, s.quota)
	if s.turnEnds != 0 {
		if s.crowded++; busy < processors {
			s.crowded = 0
		} else if s.crowded >= crowdedTurns {
			return false
		}
		runtime.Gosched() // also wakes a thread for the free processor
	}
	s.turnEnds = now + turn
	return processors > 1
}
