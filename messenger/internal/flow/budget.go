package flow

import (
	"container/heap"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// A Budget is the memory that all Conns share for one direction.
//
// A Conn asks in one of two ways. Memory that only deepens its queue is
// *spare*: it is given at once or not at all, and never from the last quarter.
// Memory without which the Conn cannot move is *claimed*, and claims are served
// in turn. Neither lane can take the last eighth from the other.
//
// A message that is still arriving claims step by step, so its sender locks up
// little more than it has sent. A step is granted only if the whole rest of the
// message would fit, so some unfinished message can always finish. A message
// too large for that takes a pass when nobody else could free anything.
//
// Strict turns would let one claim that waits for a frozen peer's memory stop
// all behind it. So memory that does not move is marked as stagnant, and claims
// that cannot fit beside it are parked until enough of it is given back.
type Budget struct {
	Slack Slack

	_ cpu.CacheLinePad

	limit   int64
	changed func(delta int64)
	waiting atomic.Int32 // claims; changed under mu
	roomy   atomic.Bool  // less than a quarter is drawn; likewise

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

	stagnant int64  // the part of held that was there when epoch began, less the stuck
	epoch    uint32 // rises when all that is held is marked as stagnant
	gave     bool   // since the last Tick
	idle     int    // Ticks for which claims have waited and nothing was given back
	setbacks int    // times that parked claims returned and were not served; each doubles the patience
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

// Tick finds memory that does not move. Call it a few times a second.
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

// change books n more bytes to an Account that has drawn some, and is not waiting.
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

// hopeless reports whether need would not fit even if all that moves were given back.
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
