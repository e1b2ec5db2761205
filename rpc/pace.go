package rpc

import (
	"runtime"
	"sync/atomic"
	"time"
)

// A pace says whether a method is quick enough to run on the goroutine that read its request.
//
// That saves a hop, but the connection's next calls wait for the handler: for
// longestHold at most, and then another goroutine reads. So each call runs up a
// debt of the time that it took over an allowance, or pays some off. While the
// debt is high, the method's calls go to other goroutines.
type pace struct {
	allowance time.Duration
	debt      atomic.Int64
}

const (
	longestHold = 2 * time.Millisecond

	// A quick method is sometimes held up by the scheduler or the collector. Twice running is no accident.
	highDebt    = longestHold + longestHold/2
	largestDebt = 8 * longestHold
)

// init makes a method prove itself first. The more cores there are, the more a hop buys.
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
