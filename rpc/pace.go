package rpc

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A pace tracks whether a method is quick enough to run on the goroutine that read its request.
//
// Running there saves a handoff, but blocks the connection's later calls for up to
// longestHold, after which another goroutine takes over reading. So each call adds to a
// debt the time that it took beyond an allowance, or pays off what it left unused. While
// the debt is high, the method runs on other goroutines.
type pace struct {
	allowance time.Duration
	debt      atomic.Int64
}

const (
	longestHold = 2 * time.Millisecond

	// The scheduler or the collector can delay a quick method once, so it takes two slow
	// calls to reach highDebt.
	highDebt    = longestHold + longestHold/2
	largestDebt = 8 * longestHold
)

// init starts a method in debt, so that it runs inline only after some quick calls. The
// allowance shrinks with more cores, where running calls in parallel gains more.
func (p *pace) init() {
	p.allowance = max(100*time.Microsecond/time.Duration(runtime.GOMAXPROCS(0)), 10*time.Microsecond)
	p.debt.Store(int64(highDebt + 8*p.allowance))
}

func (p *pace) quick() bool { return time.Duration(p.debt.Load()) < highDebt }

// observe may lose an update to another goroutine's, which does no harm.
func (p *pace) observe(took time.Duration) {
	old := time.Duration(p.debt.Load())
	if debt := min(max(old+min(took, longestHold)-p.allowance, 0), largestDebt); debt != old {
		p.debt.Store(int64(debt))
	}
}
