package flow

import (
	"cmp"
	"container/heap"

	"github.com/asyncmsgr/msgr/internal/queue"
)

// A claim is one Account's wait for memory. Its Budget's lock guards it.
type claim struct {
	account *Account
	drawn   int   // what the Account holds, which does not change while it waits
	step    int   // what it gets when granted
	need    int64 // what must be free for that
	resumes bool  // its message was granted an earlier step
	depth   int
	ticket  uint64

	wants  *pass
	inLine queue.Node[claim]

	place             int // in the heap, or among the parked
	parked, wasParked bool
	asleep            bool // the Holder must be told of a grant
	granted           bool
}

// enter queues c, and reports whether it was granted at once.
func (b *Budget) enter(c *claim) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &b.lanes[c.account.lane]
	if len(s.claims)+len(s.parked) == 0 {
		s.setbacks = 0
	}
	if !c.resumes {
		b.returnPass(s, c.account)
	}
	b.waiting.Add(1)
	b.tickets++
	c.ticket = b.tickets
	s.setStuck(c, true)
	heap.Push(&s.claims, c)
	b.serve(s)
	b.offerPass(s, c)
	b.serve(s)
	c.asleep = true
	return c.granted
}

// poll reports whether c was granted. If it was not, and leave is set, it is withdrawn.
func (b *Budget) poll(c *claim, leave bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.granted || !leave {
		return c.granted
	}
	s := &b.lanes[c.account.lane]
	b.remove(s, c)
	b.serve(s)
	return false
}

// remove ends the wait of c.
func (b *Budget) remove(s *share, c *claim) {
	b.waiting.Add(-1)
	if last := len(s.parked) - 1; c.parked {
		s.parked[last].place = c.place
		s.parked[c.place], s.parked[last] = s.parked[last], nil
		s.parked = s.parked[:last]
	} else {
		heap.Remove(&s.claims, c.place)
	}
	if c.wants != nil {
		c.wants.line.Remove(&c.inLine)
	}
	s.setStuck(c, false)
}

func (s *share) setStuck(c *claim, stuck bool) {
	n := int64(c.drawn)
	if !stuck {
		n = -n
	}
	if s.stuck += n; c.account.epoch != s.epoch {
		s.stagnant -= n
	}
}

func (s *share) park(c *claim) {
	if len(s.parked) == 0 || c.need < s.leastNeed {
		s.leastNeed = c.need
	}
	c.place, c.parked, c.wasParked = len(s.parked), true, true
	s.parked = append(s.parked, c)
}

func (s *share) unpark() {
	for _, c := range s.parked {
		c.parked = false
		heap.Push(&s.claims, c)
	}
	s.parked, s.idle = nil, 0
	s.setbacks++
}

// A claimHeap orders claims for service. Messages that have begun come first, the one
// nearest its end ahead, since a message frees its memory only once it is complete. The
// others are served in order of arrival.
type claimHeap []*claim

func (h claimHeap) Len() int { return len(h) }

func (h claimHeap) Less(i, j int) bool {
	a, b := h[i], h[j]
	switch {
	case a.resumes != b.resumes:
		return a.resumes
	case a.resumes:
		return cmp.Or(cmp.Compare(a.need, b.need), cmp.Compare(a.ticket, b.ticket)) < 0
	}
	return a.ticket < b.ticket
}

func (h claimHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *claimHeap) Push(item any) {
	c := item.(*claim)
	c.place, *h = len(*h), append(*h, c)
}

func (h *claimHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return c
}
