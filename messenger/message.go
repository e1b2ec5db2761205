package messenger

import (
	"context"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
	"github.com/asyncmsgr/msgr/stack"
)

// A Handler processes incoming messages. It gets each Conn's messages one at a time and in
// order, but runs concurrently for different Conns. It may block, send and call. A panic
// is not recovered, and [runtime.Goexit] ends the Conn.
//
// m is read-only, and valid only until the Handler returns. To keep it longer, or to pass
// it to another goroutine, use [Message.Retain].
//
// Pass ctx, or a context derived from it, to Send, Reply and Call. That is how they
// recognize a Handler's traffic, to avoid deadlocks and to trace stalls. ctx is cancelled
// when the Conn ends, with one exception. After a clean close by the peer, the context of
// messages other than calls lasts until they are all handled and released, or until there
// is no progress for Policy.StallTimeout.
type Handler func(ctx context.Context, c *Conn, m *Message)

// A Message is one msgr2 message: a few header fields, and a payload in three optional
// parts. What they mean is up to the application.
type Message struct {
	// These are delivered unchanged. Priority affects the order only under
	// Policy.ByPriority, where a higher value goes first.
	Type, Version, CompatVersion, Priority uint16

	// TID is the transaction ID, which pairs a reply with its request. Values with the top
	// bit set are reserved for Call, and Send rejects them.
	TID uint64

	// Front and Middle are each received as one contiguous slice, which suits encoded
	// headers and small payloads. Data suits bulk: it is received without a copy, in the
	// transport's own buffers, and so may be in several pieces.
	Front, Middle []byte
	Data          stack.Buffers

	origin origin // zero if the application made the Message
}

// origin says where a Message came from, and what its Release undoes.
type origin struct {
	self    *Message // a copy of a Message owns nothing
	arrival *inbox.Arrival
	conn    *Conn
	arrived time.Duration
	kind    originKind
}

type originKind uint8

const (
	forHandler originKind = 1 << iota // it, or what it was retained from, came to the Handler
	callReply
	retained
)

func (m *Message) show(a *inbox.Arrival, from *Conn, kind originKind) {
	h := &a.Header
	m.Type, m.Version, m.CompatVersion, m.Priority, m.TID = h.Type, h.Version, h.CompatVersion, h.Priority, h.TID
	m.Front, m.Middle, m.Data = a.Front, a.Middle, a.Data
	o := &m.origin
	o.self, o.arrival, o.conn, o.arrived, o.kind = m, a, from, a.At, kind
}

// hide clears the references that show set, so that m keeps no memory alive.
func (m *Message) hide() { m.Front, m.Middle, m.Data, m.origin.arrival = nil, nil, nil, nil }

// IsCall reports whether m is a request sent with [Conn.Call], whose sender is waiting for
// a [Conn.Reply].
func (m *Message) IsCall() bool { return m.origin.kind&forHandler != 0 && m.TID&callBit != 0 }

// Arrived returns when the last byte of m was read, or the zero Time if m was not received.
func (m *Message) Arrived() time.Time {
	if m.origin.conn == nil {
		return time.Time{}
	}
	return m.origin.conn.m.clock.Time(m.origin.arrived)
}

// Retain returns a new Message with the same contents, which stays valid until its
// Release. Call it while m is still valid. The two share the received memory where they
// can, so the result is read-only too.
//
// Retained messages count against no limit and do not slow the sender, so memory can grow
// without bound unless the application limits them. [Messenger.Shutdown] waits for those
// retained from a Handler.
func (m *Message) Retain() *Message {
	from, c := m.origin, m.origin.conn
	if from.self != m {
		from.arrival = nil // a copy, whose fields may lie elsewhere
	}
	var store *inbox.Store
	var kept *Message
	if c == nil {
		kept = new(Message)
	} else {
		store, kept = &c.m.pools.arrivals, c.m.pools.newMessage()
	}
	a := store.Retain(m.Front, m.Middle, m.Data, from.arrival)
	*kept = *m
	kept.Front, kept.Middle, kept.Data = a.Front, a.Middle, a.Data
	kept.origin = origin{self: kept, arrival: a, conn: c, arrived: from.arrived, kind: from.kind&forHandler | retained}
	if c != nil {
		c.worker.counters.countRetained(1, a.Size)
	}
	if from.kind&forHandler != 0 {
		a.Header.TID = c.noteRetained(inbox.Request{TID: m.TID, Type: m.Type, Priority: m.Priority, Arrived: from.arrived, Retained: c.m.clock.Now()})
	}
	return kept
}

// Release frees a Message returned by Retain, Call or CallInto. Its Front, Middle and Data
// must not be used afterwards; under the race detector they are overwritten, to expose
// such use. Release panics on any other Message, including a copy of the struct, and on a
// second call.
func (m *Message) Release() {
	from := m.origin
	if from.self != m || from.kind&(callReply|retained) == 0 {
		panic("messenger: Release of a Message that did not come from Retain or Call, or was released before")
	}
	*m = Message{}
	tid, size := from.arrival.Header.TID, from.arrival.Size
	from.arrival.Release()
	if from.kind&retained != 0 && from.conn != nil {
		from.conn.worker.counters.countRetained(-1, -size)
	}
	if from.kind&forHandler != 0 {
		from.conn.noteReleased(tid)
	}
}

func (c *Conn) noteRetained(request inbox.Request) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.in.Retain(request)
}

func (c *Conn) noteReleased(tid uint64) {
	var fx effects
	c.mu.Lock()
	if c.in.Requests.Release(tid); c.err != nil {
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.apply(&fx)
}

// pools recycles what the data path would otherwise allocate for each message.
type pools struct {
	memory                stack.Pool
	sends                 outbox.Store
	arrivals              inbox.Store
	links                 link.Shared
	calls, waiters, slabs sync.Pool
}

// A slab gives out Messages that the application will own. None is used twice,
// or a second Release would free its next user's memory. To make that cheap,
// they are allocated several at a time.
type slab struct{ unused []Message }

func (s *slab) next() *Message {
	const perSlab = 16
	if len(s.unused) == 0 {
		s.unused = make([]Message, perSlab)
	}
	m := &s.unused[0]
	s.unused = s.unused[1:]
	return m
}

func (p *pools) newMessage() *Message {
	s, ok := p.slabs.Get().(*slab)
	if !ok {
		s = new(slab)
	}
	m := s.next()
	p.slabs.Put(s)
	return m
}
