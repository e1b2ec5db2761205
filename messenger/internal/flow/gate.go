package flow

import "github.com/asyncmsgr/msgr/internal/queue"

// A Gate bounds what is queued in one lane of a Conn. Senders that find it full
// wait in turn, and each is woken once, when its room has been set aside.
type Gate struct {
	account Account
	level   int
	peak    int // the level after the latest Request that did not squeeze in
	claimed int // the cost that the pending claim is for
	waiters queue.List[Waiter]
}

// A Request asks a Gate for room. It is admitted while the level is below
// Limit, so one message of any size can pass.
type Request struct {
	Cost, Limit int
	Rank        int // a higher one passes the waiters of a lower
}

// A Waiter is a Request that waits its turn.
type Waiter struct {
	Request
	Done     chan struct{} // capacity 1; signalled when the Waiter is admitted or dismissed
	Admitted bool

	place queue.Node[Waiter]
}

// NewGate returns an empty Gate.
func NewGate(account Account) Gate { return Gate{account: account} }

// TryEnter sets room aside for r if it need not wait.
func (g *Gate) TryEnter(r Request) bool {
	if g.level >= r.Limit || !g.waiters.Empty() && g.waiters.First().Rank >= r.Rank || g.level+r.Cost > g.account.covered() && !g.cover(r.Cost) {
		return false
	}
	g.admit(r.Cost)
	return true
}

// Squeeze admits a small message into a Gate that is full of lower-priority ones. All such
// messages together may exceed the limit by allowance.
func (g *Gate) Squeeze(cost int) bool {
	if g.level+cost > min(g.peak, g.account.covered())+allowance {
		return false
	}
	g.level += cost
	return true
}

func (g *Gate) cover(cost int) bool {
	level := g.level + cost
	return level <= g.account.covered() || g.account.extend(max(level, g.account.covered()+drawStep), level)
}

func (g *Gate) admit(cost int) {
	g.level += cost
	g.peak = g.level
}

// Starved reports whether a sender waits for the Budget, and not for its own Conn.
func (g *Gate) Starved() bool { return g.account.pending != nil }

// Depth returns the length of the chain of handlers that wait on this Gate's Conn. See type pass.
func (g *Gate) Depth() uint8 { return g.account.depth }

// SetDepth sets the Depth. Serve must follow.
func (g *Gate) SetDepth(depth uint8) { g.account.setDepth(depth) }

// Leave gives room back. Serve must follow.
func (g *Gate) Leave(cost int) { g.level -= cost }

// Join queues w. Serve must follow.
func (g *Gate) Join(w *Waiter) { g.waiters.Push(&w.place, w, w.Rank) }

// Cancel takes w out of the queue, or gives back its room. Serve must follow.
func (g *Gate) Cancel(w *Waiter) {
	if w.place.Listed() {
		g.waiters.Remove(&w.place)
	} else if w.Admitted {
		g.Leave(w.Cost)
	}
	w.Admitted = false
}

// Dismiss wakes all Waiters without admitting them.
func (g *Gate) Dismiss() {
	for w := g.waiters.First(); w != nil; w = g.waiters.First() {
		g.wake(w)
	}
}

func (g *Gate) wake(w *Waiter) {
	g.waiters.Remove(&w.place)
	w.Done <- struct{}{}
}

// Serve admits the Waiters whose turn has come, and gives back memory that is not needed.
func (g *Gate) Serve() {
	if !g.waiters.Empty() || g.account.pending != nil || g.account.drawn > 0 {
		g.serve()
	}
}

func (g *Gate) serve() {
	g.account.yield(g.level)
	for w := g.waiters.First(); w != nil && g.level < w.Limit; w = g.waiters.First() {
		if !g.coverInTurn(w.Cost) {
			return
		}
		g.admit(w.Cost)
		w.Admitted = true
		g.wake(w)
	}
	g.account.withdraw()
	g.account.trim(g.level)
}

func (g *Gate) coverInTurn(cost int) bool {
	a := &g.account
	if g.level+cost <= a.covered() {
		return true
	}
	if cost != g.claimed { // it was for a Waiter that has left, or been passed
		a.withdraw()
	}
	if g.claimed = cost; a.pending != nil && !a.collect() {
		return false
	}
	if g.cover(cost) {
		return true
	}
	// Only a nearly empty Gate may claim. One with a backlog tries again as that drains.
	a.trimExactly(g.level)
	return g.level <= allowance && a.claim(g.level+cost, g.level+cost, false)
}

// Tick gives back the memory that is not in use.
func (g *Gate) Tick() { g.account.trimExactly(g.level) }

// Close gives back all memory. Nothing may enter afterwards.
func (g *Gate) Close() {
	g.Dismiss()
	g.account.withdraw()
	g.account.trimExactly(0)
}
