package flow

import "math"

// Credit is the sending side of one lane: what the peer's Window has room for.
type Credit struct {
	granted, used, forfeited uint64 // since the session began; used includes forfeited
	atTick                   uint64 // used, at the last Tick
}

// NewCredit returns the Credit that a peer's first window gives.
func NewCredit(first uint32) Credit { return Credit{granted: uint64(first)} }

// EndlessCredit returns the Credit for a peer that has no windows.
func EndlessCredit() Credit { return Credit{granted: math.MaxUint64} }

// Left returns what may be sent now.
func (c *Credit) Left() int { return int(min(c.granted-c.used, math.MaxInt)) }

// Spend uses cost, which is at most Left.
func (c *Credit) Spend(cost int) { c.used += uint64(cost) }

// Raise takes the peer's count of all that it has granted.
func (c *Credit) Raise(granted uint64) { c.granted = max(c.granted, granted) }

// Forfeited returns all the credit given up so far.
func (c *Credit) Forfeited() uint64 { return c.forfeited }

// Tick gives up unused credit, so that the peer can use that memory for other Conns. If
// the lane is idle, it keeps twice what was spent since the last Tick, or the allowance if
// that is more. It reports whether it gave up any.
func (c *Credit) Tick(idle bool) bool {
	keep := max(2*(c.used-c.atTick), allowance)
	left := c.granted - c.used
	forfeits := idle && left > keep
	if forfeits {
		c.used, c.forfeited = c.used+left-keep, c.forfeited+left-keep
	}
	c.atTick = c.used
	return forfeits
}
