package flow

import (
	"container/heap"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// A Budget is the memory that all Conns share for one direction.
//
// A Conn asks in one of two ways. Memory that only makes its queue deeper is "spare": it
// is granted at once or refused, and never comes from the last quarter. Memory that the
// Conn needs to move at all is "claimed", and claims wait in order. Each lane is kept out
// of the last eighth, which leaves that to the other.
//
// A message that is still arriving claims its memory in steps, so a slow sender ties up
// little more than it has sent. A step is granted only if the whole rest of the message
// would fit, so some unfinished message can always finish. A message too large ever to fit
// gets a pass once no other holder could free anything.
//
// In strict order, one claim that waits for a frozen peer's memory would block all behind
// it. So when nothing has been returned for a while, Tick marks all held memory as
// "stagnant". Claims that cannot fit beside the stagnant memory are "parked" out of the
// queue until enough of it is returned.
type Budget struct {
	Slack Slack

	_ cpu.CacheLinePad

	limit   int64
	changed func(delta int64)
	waiting atomic.Int32 // number of waiting claims; written under mu
	roomy   atomic.Bool  // less than a quarter is drawn; written under mu

	_ cpu.CacheLinePad

	mu      sync.Mutex // guards the rest, and the claims
	lanes   [Lanes]share
	tickets uint64
}

// A share is one lane's part of a Budget.
type share struct {
	held  int64
	stuck int64 // the part of held whose holders have a claim waiting

	claims    claimHeap
	parked    []*claim
	leastNeed int64 // among the parked
	passes    [1 + MostDepth]pass

	stagnant int64  // the part of held that dates from an earlier epoch, excluding stuck
	epoch    uint32 // rises when all that is held is marked as stagnant
	gave     bool   // since the last Tick
	idle     int    // Ticks for which claims have waited and nothing was given back
	setbacks int    // times that claims were unparked in vain; each doubles the wait before the next epoch
}

// Init sets the limit. changed is told of each change in use, under the Budget's lock.
func (b *Budget) Init(limit int, changed func(delta int64)) {
	b.limit, b.changed = int64(limit), changed
	b.Slack.limit = b.limit / 32
}

// Use returns how much is drawn, and the limit.
func (b *Budget) Use() (used, limit int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(b.used()), int(b.limit)
}

func (b *Budget) used() int64 { return b.lanes[Requests].held + b.lanes[Replies].held }

func (b *Budget) laneLimit() int64 { return b.limit - b.limit/8 }

// Tick detects stagnant memory. Call it a few times a second.
func (b *Budget) Tick() {
	const mostSetbacks = 10
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.lanes {
		s := &b.lanes[i]
		if s.idle++; s.gave || len(s.claims) == 0 {
			s.idle = 0
		}
		if s.gave = false; s.idle >= 1<<min(s.setbacks, mostSetbacks) {
			s.epoch, s.stagnant, s.idle = s.epoch+1, s.held-s.stuck, 0
			b.serve(s)
		}
	}
}

// spare draws n bytes if nobody waits, and if whole more would leave use within ceiling.
func (b *Budget) spare(a *Account, n, whole int, ceiling int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lanes[Requests].claims)+len(b.lanes[Replies].claims) > 0 || b.used()+int64(max(n, whole)) > ceiling {
		return false
	}
	s := &b.lanes[a.lane]
	if len(s.parked) > 0 && a.drawn > 0 && a.epoch != s.epoch {
		return false // the parked claims wait for this Account to empty
	}
	b.change(a, a.drawn, n)
	b.returnPass(s, a)
	return true
}

func (b *Budget) give(a *Account, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.change(a, a.drawn, -n)
	s := &b.lanes[a.lane]
	s.gave = true
	if n == a.drawn {
		b.returnPass(s, a)
	}
	b.serveAll()
}

// change adds n bytes, which may be negative, to an Account that holds drawn and has no claim waiting.
func (b *Budget) change(a *Account, drawn, n int) {
	s := &b.lanes[a.lane]
	if drawn == 0 {
		a.epoch = s.epoch
	}
	if s.held += int64(n); a.epoch != s.epoch {
		s.stagnant += int64(n)
	}
	if roomy := b.used() < b.limit/4; roomy != b.roomy.Load() {
		b.roomy.Store(roomy)
	}
	b.changed(int64(n))
}

func (b *Budget) serveAll() {
	b.serve(&b.lanes[Replies])
	b.serve(&b.lanes[Requests])
}

func (b *Budget) serve(s *share) {
	for {
		for len(s.claims) > 0 {
			if c := s.claims[0]; b.fits(s, c.need) {
				b.grant(s, c)
			} else if alone := &s.passes[0]; s.held == s.stuck && alone.holder == nil && c.account.pass == nil {
				b.grantWith(s, c, alone)
			} else if b.hopeless(s, c.need) {
				s.park(heap.Pop(&s.claims).(*claim))
			} else {
				break
			}
		}
		if len(s.parked) == 0 || b.hopeless(s, s.leastNeed) {
			return
		}
		s.unpark()
	}
}

func (b *Budget) fits(s *share, need int64) bool {
	return s.held+need <= b.laneLimit() && b.used()+need <= b.limit
}

// hopeless reports whether need would not fit even if all memory but the stagnant and
// stuck were returned.
func (b *Budget) hopeless(s *share, need int64) bool {
	otherLane := b.used() - s.held
	return s.stagnant > 0 && s.stagnant+s.stuck+need > min(b.laneLimit(), b.limit-otherLane)
}

func (b *Budget) grant(s *share, c *claim) {
	b.remove(s, c)
	b.change(c.account, c.drawn, c.step)
	if c.granted = true; c.wasParked {
		s.setbacks = 0
	}
	if c.asleep {
		c.account.holder.Granted()
	}
}
