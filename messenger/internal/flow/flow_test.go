package flow

import (
	"math/rand/v2"
	"testing"
)

type holder struct{ woken bool }

func (h *holder) Granted() { h.woken = true }

func newBudget(limit int) (b *Budget, used *int64) {
	b, used = new(Budget), new(int64)
	b.Init(limit, func(delta int64) { *used += delta })
	return b, used
}

func TestRoomForOneWakesOneAmongMany(t *testing.T) {
	const cost = 1 << 20
	b, _ := newBudget(1 << 30)
	g := NewGate(b.Account(new(holder), Requests))
	waiters := make([]Waiter, 10000)
	for i := range waiters {
		waiters[i] = Waiter{Request: Request{Cost: cost, Limit: 1}, Done: make(chan struct{}, 1)}
		g.Join(&waiters[i])
	}
	for i := range len(waiters) - 1 {
		if g.Serve(); len(waiters[i].Done) != 1 || len(waiters[i+1].Done) != 0 {
			t.Fatalf("turn %d woke %d of its waiter and %d of the next, want 1 and 0", i, len(waiters[i].Done), len(waiters[i+1].Done))
		}
		g.Leave(cost)
	}
}

// A receiver is a Window with a peer that sends it large messages.
type receiver struct {
	holder
	window     Window
	left       int // messages
	size, rest int // of the one under way
	handling   bool
}

// step makes one move, if there is one. It is told of a grant only through its holder.
func (p *receiver) step(r *rand.Rand, largest int) (moved bool) {
	w := &p.window
	switch {
	case p.woken:
		p.woken = false
	case p.handling:
		p.handling = false
		w.End()
	case p.rest == 0 && p.left > 0 && !w.Closed():
		p.size = 1 + r.IntN(largest)
		p.rest, p.left = p.size, p.left-1
		w.Expect(p.size)
	case p.rest > 0 && w.Promise() >= min(p.rest, LeastCredit):
		n := min(p.rest, w.Promise())
		w.Expect(-n)
		w.Arrive(n)
		if p.rest -= n; p.rest == 0 {
			w.Complete(p.size)
			w.Begin(p.size)
			p.handling = true
		}
	case p.rest == 0 && p.left == 0 && w.account.drawn > 0:
		w.Forfeit(w.forfeited + uint64(max(w.Promise()-allowance, 0)))
		w.Tick(true)
		w.Tick(true)
	default:
		return false
	}
	w.Renew()
	return true
}

func TestEveryMessageFinishesWithinTheBudget(t *testing.T) {
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 0))
		limit, largest := 1+r.IntN(32<<20), 1+r.IntN(16<<20)
		b, used := newBudget(limit)
		peers := make([]receiver, 1+r.IntN(12))
		for i := range peers {
			p := &peers[i]
			p.window, p.left = NewWindow(b.Account(p, Requests), 1+r.IntN(16<<20)), r.IntN(4)
		}
		for moved := true; moved; {
			if moved = false; r.IntN(4) == 0 {
				b.Tick()
			}
			for _, i := range r.Perm(len(peers)) {
				if moved && r.IntN(2) == 0 {
					continue
				}
				if moved = peers[i].step(r, largest) || moved; *used > int64(limit+largest) {
					t.Fatalf("seed %d: %d bytes are drawn, over a limit of %d by more than a message of %d", seed, *used, limit, largest)
				}
			}
		}
		for i := range peers {
			if p := &peers[i]; p.left+p.rest > 0 {
				t.Fatalf("seed %d: peer %d is stuck with %d bytes to go, and %d of %d drawn", seed, i, p.rest, *used, limit)
			}
		}
		if s := &b.lanes[Requests]; *used != 0 || s.held != 0 || s.stuck != 0 || s.stagnant != 0 || b.waiting.Load() != 0 {
			t.Fatalf("seed %d: %d bytes are left drawn: %+v", seed, *used, *s)
		}
	}
}
