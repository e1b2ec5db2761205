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

// A Handler gets one Conn's messages in order, one at a time. It may block,
// send and call. m is good until it returns, and must not be written to.
// A panic is not recovered, and [runtime.Goexit] ends the Conn.
//
// Pass ctx to Send, Reply and Call. It ends with the Conn, with one exception:
// if the peer closes the Conn cleanly, the context of messages that are not
// Calls lasts until all of them are handled and released, or until
// Policy.StallTimeout passes in which none is.
type Handler func(ctx context.Context, c *Conn, m *Message)

// A Message is one msgr2 message.
type Message struct {
	// These are carried for the application. Priority reorders only under Policy.ByPriority.
	Type, Version, CompatVersion, Priority uint16

	// TID pairs a reply with its request. Values with the top bit set belong to Call.
	TID uint64

	// Front and Middle arrive in one piece each. Data arrives as the stack
	// lends it, with no copy, so it suits bulk.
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

// hide undoes show, as far as m would keep memory alive.
func (m *Message) hide() { m.Front, m.Middle, m.Data, m.origin.arrival = nil, nil, nil, nil }

// IsCall reports whether m is a request whose sender waits in Call for the Reply.
func (m *Message) IsCall() bool { return m.origin.kind&forHandler != 0 && m.TID&callBit != 0 }

// Arrived returns when the last byte of m was read, or the zero Time if m was not received.
func (m *Message) Arrived() time.Time {
	if m.origin.conn == nil {
		return time.Time{}
	}
	return m.origin.conn.m.clock.Time(m.origin.arrived)
}

// Retain returns a Message that is good until its Release. Retained messages
// count against no limit, and [Messenger.Shutdown] waits for them.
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

// Release ends a Message that came from Retain or Call. It panics on any other,
// and on a second call. Under the race detector, the memory is then overwritten.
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
