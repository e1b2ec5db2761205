package rpc

import (
	"sync/atomic"
	"time"
)

// A pace says whether a method is quick enough to run on the goroutine that read its request.
//
// That saves a hop, but the connection's next calls wait for the handler: for a
// millisecond or two at most, and then another goroutine reads. So each call runs
// up a debt of the time that it took over an allowance, or pays some off. While
// there is a debt, the method's calls get goroutines of their own.
type pace struct{ debt atomic.Int64 }

const (
	paceAllowance = 20 * time.Microsecond
	firstDebt     = 8 * paceAllowance
	largestDebt   = 10 * time.Millisecond
)

func (p *pace) init() { p.debt.Store(int64(firstDebt)) }

func (p *pace) quick() bool { return p.debt.Load() == 0 }

// observe may lose an update to another goroutine's, which does no harm.
func (p *pace) observe(took time.Duration) {
	old := time.Duration(p.debt.Load())
	if debt := min(max(old+took-paceAllowance, 0), largestDebt); debt != old {
		p.debt.Store(int64(debt))
	}
}
