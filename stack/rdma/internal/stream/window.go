package stream

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// restAfter is how long a grown window must go unneeded before it shrinks.
const restAfter = time.Second

// ReceiveDepth returns the most receives that can be posted at once.
func (t Terms) ReceiveDepth() int {
	if t.Ceph {
		return t.CephReceives
	}
	return t.Window + credit.ExtraReceives
}

func (t Terms) restWindow() int { return min(t.Window, credit.RestWindow) }

// FirstReceives returns the chunks that a Stream begins with.
func (t Terms) FirstReceives(m *chunk.Memory) (_ *chunk.Pool, n int) {
	switch {
	case t.Ceph:
		return m.Ceph, t.ReceiveDepth()
	case t.Elastic:
		return m.Short, t.restWindow() + credit.ExtraReceives
	}
	return m.Receive, t.ReceiveDepth()
}

// A shape is a size of window, and of its receives.
type shape struct {
	credits int
	long    bool // whole chunks, in place of the short ones that an elastic window begins with
}

// A stock is the chunks that a window has taken from one pool.
type stock struct {
	pool  *chunk.Pool
	owned int            // in any state; a lent chunk's spare is counted in its place
	idle  []*chunk.Chunk // neither posted nor about to be
}

// A window is a Stream's receives. Each is posted, or holds a record, or is empty and
// waiting to be posted again in a batch.
//
// An elastic window starts in the rest shape, with a few short receives. When traffic
// needs more, noteDemand sets wanted; resize takes all the chunks for that shape and
// makes it the target; and reshape swaps them in as receives come back empty. Taking
// the chunks first means that a change never stops halfway for lack of memory. The
// initial chunks are kept throughout, so the window can always shrink again.
type window struct {
	posted    ring[*chunk.Chunk]
	empty     []*chunk.Chunk
	repostNow bool
	scratch   []verbs.Receive

	first, long          stock // long is unused if its chunks would hold no more
	rest, target, wanted shape // target is what there are chunks for

	neededAt clock.Instant // when the traffic last needed more than rest
	records  int           // since then

	heardWhenAsked clock.Instant // lastHeard at the last request for fillers; a silent peer is asked only once
}

func (w *window) init(t Terms, m *chunk.Memory, receives []*chunk.Chunk) {
	depth := t.ReceiveDepth()
	w.posted, w.scratch = newRing[*chunk.Chunk](depth), verbs.Scratch[verbs.Receive](len(receives))
	w.empty = append(verbs.Scratch[*chunk.Chunk](depth), receives...)
	w.first = stock{pool: receives[0].Pool, owned: len(receives)}
	if t.Elastic && t.ChunkSize > wire.ShortReceive {
		w.long.pool = m.Receive
	}
	w.rest.credits = len(receives) - credit.ExtraReceives
	w.target, w.wanted = w.rest, w.rest
}

func (w *window) stockFor(s shape) *stock {
	if s.long {
		return &w.long
	}
	return &w.first
}

func (w *window) stockOf(c *chunk.Chunk) *stock {
	return w.stockFor(shape{long: c.Pool == w.long.pool})
}

func (k *stock) pop() *chunk.Chunk {
	c := k.idle[len(k.idle)-1]
	k.idle = k.idle[:len(k.idle)-1]
	return c
}

// shed gives idle chunks back, while more than keep are owned.
func (k *stock) shed(keep int) {
	for ; k.owned > keep && len(k.idle) > 0; k.owned-- {
		k.pool.Put(k.pop())
	}
}

// atRest reports whether the window has only what it began with.
func (w *window) atRest() bool {
	return w.long.owned == 0 && w.first.owned == w.rest.credits+credit.ExtraReceives
}

// reshape adds, removes and swaps empty receives to move toward the target shape.
// credits is the current size of the window. taken is how many of the empty receives
// held data records; only that many may be removed. It returns the change in credits.
func (w *window) reshape(credits, taken int) (change int) {
	change = max(w.target.credits-credits, -taken)
	for range -change {
		c := w.empty[len(w.empty)-1]
		k := w.stockOf(c)
		w.empty, k.idle = w.empty[:len(w.empty)-1], append(k.idle, c)
	}
	use := w.stockFor(w.target)
	change = min(change, len(use.idle))
	for range change {
		w.empty = append(w.empty, use.pop())
	}
	for i, c := range w.empty {
		if k := w.stockOf(c); k != use && len(use.idle) > 0 {
			w.empty[i], k.idle = use.pop(), append(k.idle, c)
		}
	}

	keepFirst, keepLong := w.target.credits+credit.ExtraReceives, 0
	if w.target.long {
		keepFirst, keepLong = w.rest.credits+credit.ExtraReceives, keepFirst
	}
	w.first.shed(keepFirst)
	w.long.shed(keepLong)
	return change
}

// release gives back every chunk that holds no record.
func (w *window) release() {
	for w.posted.len() > 0 {
		w.empty = append(w.empty, w.posted.pop())
	}
	for _, c := range w.empty {
		c.Pool.Put(c)
	}
	w.empty = nil
	w.first.shed(0)
	w.long.shed(0)
}

// repost posts the empty receives.
func (s *Stream) repost() {
	w := &s.window
	w.repostNow = false
	change := 0
	if !w.atRest() {
		change = w.reshape(s.ledger.Window(), s.ledger.Taken())
	}
	short := false
	w.scratch = w.scratch[:0]
	for _, c := range w.empty {
		w.scratch = append(w.scratch, verbs.Receive{ID: s.config.ID | receiveBit, Region: c.Region, Off: c.Off, Len: len(c.Mem)})
		w.posted.push(c)
		short = short || len(c.Mem) < s.terms.ChunkSize
	}
	w.empty = w.empty[:0]
	s.ledger.Reposted(change, short)
	if len(w.scratch) == 0 {
		return
	}
	if err := s.config.QueuePair.PostRecv(w.scratch); err != nil {
		s.Fail(fmt.Errorf("rdma: post receives for %s: %w", s.config.Peer, err))
	}
}

// noteDemand lets an elastic window learn from a record of n bytes. It doubles
// when the writer runs out of credits, and takes whole chunks when a record
// would fill a short receive.
func (s *Stream) noteDemand(n int, flags credit.Flags, now clock.Instant) {
	w := &s.window
	starved, long := flags&credit.Starved != 0, n >= s.out.maxShort && w.long.pool != nil
	if w.records++; !starved && !long && w.records < s.terms.Window {
		return
	}
	w.neededAt, w.records = now, 0
	if starved {
		w.wanted.credits = min(2*w.target.credits, s.terms.Window)
	}
	w.wanted.long = w.wanted.long || long
	s.resize()
}

// Shortage returns the chunks that the window lacks for the shape that it wants.
func (s *Stream) Shortage() (_ *chunk.Pool, n int) {
	w := &s.window
	k := w.stockFor(w.wanted)
	return k.pool, max(w.wanted.credits+credit.ExtraReceives-k.owned, 0)
}

// resize gives the window the shape that it wants, if the chunks are free.
func (s *Stream) resize() {
	w := &s.window
	if w.wanted == w.target || s.closed || s.state > Open {
		return
	}
	pool, n := s.Shortage()
	k := w.stockFor(w.wanted)
	switch idle, ok := pool.Take(k.idle, n); {
	case ok:
		k.idle, k.owned = idle, k.owned+n
		w.target, w.repostNow = w.wanted, true
	case pool.MayGrow():
		s.effects |= Widen
	default:
		w.wanted = w.target
	}
}

// Widened follows the driver's answer to Widen.
func (s *Stream) Widened() {
	s.resize()
	s.advance()
}

// tendWindow shrinks a window that has been underused for restAfter. Only the peer can
// use up posted receives, so it is asked for fillers until the window is back at rest.
func (s *Stream) tendWindow(now clock.Instant) {
	w := &s.window
	if w.atRest() && w.wanted == w.rest || s.closed {
		return
	}
	if now.Since(w.neededAt) < restAfter {
		s.resize()
		return
	}
	w.target, w.wanted = w.rest, w.rest
	if s.repost(); !w.atRest() && s.in.records.len() == 0 && s.lastHeard != w.heardWhenAsked {
		w.heardWhenAsked = s.lastHeard
		s.ledger.Ask(credit.Reclaim)
	}
}
