// Package outbox holds what a Conn has to send, from the sender's wait for room
// until the message is delivered.
//
// A message waits unnumbered in its lane, by rank, and until it begins to leave
// it can be taken back. The writer cuts frames from the lanes as the peer's
// credit allows, and each frame gets the next number. A lossless Outbox keeps
// the frames until they are acknowledged, and repeats them exactly on a new
// socket. A lossy one keeps them until they are written.
//
// The Conn's lock guards an Outbox. It does no I/O and releases no memory:
// [Outbox.TakeFreed] hands that to the caller, for after unlocking.
package outbox

import (
	"math"
	"time"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// An Outbox is the sending side of a session.
type Outbox struct {
	clock    *clock.Clock
	store    *Store
	lossless bool
	fragment int         // the largest body of a frame
	pacer    *flow.Pacer // nil unless ranks must pass each other on the way
	lanes    [flow.Lanes]lane

	undelivered queue.List[Message] // oldest first
	count       int                 // of those
	bytes       int
	requests    int // requests not fully numbered, including those dropped in that state
	unnumbered  int // the part of bytes that is in no frame yet
	queued      uint64

	numbered, acked, written uint64 // the last frame that reached each state
	lastRequest              uint64 // the last frame of the latest request
	unconfirmed              int    // messages numbered since the peer last had them all
	kept                     queue.Ring[Frame]
	toRepeat                 int // frames at the end of kept that are yet to be replayed on this socket

	dropped bool // at Close, something was undelivered
	lost    int  // what unsent returned then

	freed   Freed
	readers int // writers that are reading Messages outside the lock
}

type lane struct {
	gate    flow.Gate
	credit  flow.Credit
	waiting queue.List[Message] // not wholly numbered
	begun   []*Message          // of those, the ones partly numbered; each outranks the one before

	// The last fragment ended on a page boundary, which suits Policy.AlignData. The little
	// credit that this left over is not used until more arrives, or until the next Tick.
	cutsPages bool
}

// Config says how a session sends.
type Config struct {
	Clock    *clock.Clock
	Store    *Store
	Budget   *flow.Budget
	Holder   flow.Holder
	Lossless bool
	Ranked   bool
	Windows  bool
	Window   uint32 // the peer's first
}

// Init prepares an empty Outbox.
func (o *Outbox) Init(c Config) {
	*o = Outbox{clock: c.Clock, store: c.Store, lossless: c.Lossless, fragment: math.MaxInt}
	credit := flow.EndlessCredit()
	if c.Windows {
		o.fragment, credit = msgr2.MaxFragment, flow.NewCredit(c.Window)
	}
	if c.Windows && c.Ranked {
		o.fragment, o.pacer = flow.PacedFragment, flow.NewPacer()
	}
	for i := range o.lanes {
		o.lanes[i] = lane{gate: flow.NewGate(c.Budget.Account(c.Holder, flow.Lane(i))), credit: credit}
	}
}

// Gate returns where the senders of a lane get room.
func (o *Outbox) Gate(l flow.Lane) *flow.Gate { return &o.lanes[l].gate }

// Credit returns what the peer has granted for a lane.
func (o *Outbox) Credit(l flow.Lane) *flow.Credit { return &o.lanes[l].credit }

// TryAdmit sets room aside for d if it need not wait. A small message that
// outranks some of those queued does not wait for them.
func (o *Outbox) TryAdmit(d *Draft, r flow.Request) bool {
	l := &o.lanes[d.Lane]
	if l.gate.TryEnter(r) {
		return true
	}
	lowest := l.waiting.Last()
	return lowest != nil && d.Rank > lowest.Rank && d.Small() && l.gate.Squeeze(r.Cost)
}

// Push queues m, for which room was set aside.
func (o *Outbox) Push(m *Message) {
	o.track(m)
	o.enqueue(m)
}

func (o *Outbox) enqueue(m *Message) {
	if o.unnumbered += m.Size; m.Lane == flow.Requests {
		o.requests++
	}
	o.lanes[m.Lane].waiting.Push(&m.turn, m, m.Rank)
	if m.Ticket != nil {
		m.Ticket.message = m
	}
}

func (o *Outbox) track(m *Message) {
	m.id = o.queued + 1
	o.queued, o.count, o.bytes = o.queued+uint64(m.count), o.count+m.count, o.bytes+m.payload
	o.undelivered.Push(&m.order, m, 0)
}

// Discard frees m, for which room was set aside, without queueing it.
func (o *Outbox) Discard(m *Message) {
	o.lanes[m.Lane].gate.Leave(m.payload + m.count*flow.Overhead)
	m.nextFreed, o.freed.first = o.freed.first, m
}

func (o *Outbox) forget(m *Message) {
	if m.turn.Listed() {
		o.lanes[m.Lane].waiting.Remove(&m.turn)
		o.unnumbered -= m.Size // it has not begun
	}
	if m.Ticket != nil {
		m.Ticket.Void()
	}
	o.undelivered.Remove(&m.order)
	o.count, o.bytes = o.count-m.count, o.bytes-m.payload
	o.Discard(m)
}

// Withdraw takes back the message of t, unless it has begun to leave.
func (o *Outbox) Withdraw(t *Ticket) bool {
	m := t.message
	if m == nil || m.begun {
		return false
	}
	o.requests--
	o.forget(m)
	return true
}

// Void detaches t from its message, so that t can be reused.
func (t *Ticket) Void() {
	if t.message != nil {
		t.message.Ticket, t.message = nil, nil
	}
}

// Ack handles an acknowledgement of all frames up to seq.
func (o *Outbox) Ack(seq uint64) {
	if seq = min(seq, o.numbered); seq <= o.acked {
		return
	}
	if o.acked = seq; seq == o.numbered {
		o.unconfirmed = 0
	}
	if o.pacer != nil && o.pacer.Awaits(seq) {
		o.pacer.Ack(seq, o.clock.Now())
	}
	if o.lossless {
		o.retire(seq)
	}
}

// Wrote says that the socket has taken all frames up to seq.
func (o *Outbox) Wrote(seq uint64) {
	if o.written = max(o.written, seq); !o.lossless && o.kept.Len() > 0 {
		o.retire(seq)
	}
}

func (o *Outbox) retire(seq uint64) {
	for o.kept.Len() > 0 && o.kept.At(0).Seq <= seq {
		f := o.kept.Pop()
		if f.Records > 0 {
			o.retireRecords(f)
		}
		if f.Last() {
			o.forget(f.Message)
		}
		f.Message = nil
	}
	o.toRepeat = min(o.toRepeat, o.kept.Len())
}

// Rewind makes a new socket start by replaying the unacknowledged frames.
func (o *Outbox) Rewind() {
	if o.toRepeat = o.kept.Len(); o.pacer != nil {
		o.pacer.Restart()
	}
}

// Halt lets no further frame leave.
func (o *Outbox) Halt() {
	o.toRepeat = 0
	for i := range o.lanes {
		l := &o.lanes[i]
		for m := l.waiting.First(); m != nil; m = l.waiting.First() {
			l.waiting.Remove(&m.turn)
		}
		l.begun = nil
	}
	o.unnumbered = 0
}

// Close frees every message, and gives back all room.
func (o *Outbox) Close() {
	o.Halt()
	o.kept, o.lost, o.dropped = queue.Ring[Frame]{}, o.lost+o.unsent(), o.dropped || o.count > 0
	for m := o.undelivered.First(); m != nil; m = o.undelivered.First() {
		o.forget(m)
	}
	for i := range o.lanes {
		o.lanes[i].gate.Close()
	}
}

// Serve admits the senders whose turn has come.
func (o *Outbox) Serve() {
	o.lanes[flow.Requests].gate.Serve()
	o.lanes[flow.Replies].gate.Serve()
}

// TakeFreed returns the Messages that are done with, unless a writer may still be reading one.
func (o *Outbox) TakeFreed() (freed Freed) {
	if o.readers == 0 {
		freed, o.freed = o.freed, Freed{}
	}
	return freed
}

// Tick gives up credit that is not being used, and reports whether the peer must be told.
func (o *Outbox) Tick() (forfeited bool) {
	for i := range o.lanes {
		l := &o.lanes[i]
		l.cutsPages = false
		forfeited = l.credit.Tick(l.waiting.First() == nil) || forfeited
	}
	return forfeited
}

// Shrink frees the bookkeeping of an empty Outbox.
func (o *Outbox) Shrink() { o.kept.Shrink() }

// A Mark stands for all messages queued up to some moment.
type Mark struct{ id, seq uint64 }

// Mark returns the Mark of this moment.
func (o *Outbox) Mark() Mark { return Mark{o.queued, o.numbered} }

// Delivered reports whether all of m is acknowledged or, on a lossy Conn, written.
func (o *Outbox) Delivered(m Mark) bool {
	oldest := o.undelivered.First()
	return !o.dropped && (oldest == nil || oldest.id > m.id) && (o.lossless || o.written >= m.seq)
}

// Unconfirmed returns how many messages the peer is not known to have.
func (o *Outbox) Unconfirmed() int {
	if o.lossless {
		return o.lost + o.unsent()
	}
	return o.lost + o.unsent() + min(o.unconfirmed, int(o.numbered-o.acked))
}

// RequestsConfirmed reports whether the peer is known to have every request. Replies may
// still be unconfirmed.
func (o *Outbox) RequestsConfirmed() bool { return o.acked >= o.lastRequest && o.requests == 0 }

// unsent counts the messages that are kept for replay, or not wholly numbered.
func (o *Outbox) unsent() (n int) {
	for m := o.undelivered.First(); m != nil; m = m.order.Next() {
		if n += m.count; !o.lossless {
			n -= m.numberedCount
		}
	}
	return n
}

// Confirmed reports whether the peer is known to have every message.
func (o *Outbox) Confirmed() bool { return o.count == 0 && o.acked == o.numbered }

// Numbered returns the number of the last frame.
func (o *Outbox) Numbered() uint64 { return o.numbered }

// Acked returns the number of the last frame that the peer is known to have.
func (o *Outbox) Acked() uint64 { return o.acked }

// Stats describes an Outbox.
type Stats struct {
	Queued          uint64 // messages, since the session began
	Messages, Bytes int    // undelivered
	UnnumberedBytes int
	Oldest          time.Duration // when the oldest was queued; 0 if there is none
}

// Stats describes o as it is now.
func (o *Outbox) Stats() Stats {
	s := Stats{Queued: o.queued, Messages: o.count, Bytes: o.bytes, UnnumberedBytes: o.unnumbered}
	if oldest := o.undelivered.First(); oldest != nil {
		s.Oldest = oldest.Queued
	}
	return s
}
