package messenger

import (
	"context"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A Handler gets one Conn's messages in order, one at a time. It may block,
// send and call. m is good until it returns, and must not be written to.
// ctx ends with the Conn; pass it to Send, Reply and Call.
// A panic is not recovered, and [runtime.Goexit] ends the Conn.
type Handler func(ctx context.Context, c *Conn, m *Message)

// A Message is one msgr2 message.
type Message struct {
	// These are carried for the application. Priority never reorders.
	Type, Version, CompatVersion, Priority uint16

	// TID pairs a reply with its request. Values with the top bit set belong to Call.
	TID uint64

	// Front and Middle arrive in one piece each. Data arrives as the stack
	// lends it, with no copy, so it suits bulk.
	Front, Middle []byte
	Data          stack.Buffers

	home *arrival // nil if the application made the Message
}

// Retain returns a Message that is good until its Release.
func (m *Message) Retain() *Message {
	var kept *arrival
	var memory *stack.Pool
	home := m.home
	if home != nil && m != &home.Message {
		home = nil // a copy, whose fields may lie elsewhere
	}
	if home != nil && home.pools != nil {
		kept, memory = home.pools.newArrival(), &home.pools.memory
	} else {
		kept = new(arrival)
	}
	kept.Message, kept.owned = *m, true
	if home != nil && home.head.Owner() != nil {
		kept.head = home.head.Retain()
	} else if len(m.Front)+len(m.Middle) > 0 {
		kept.copyHead(memory)
	}
	for _, piece := range m.Data {
		kept.data = append(kept.data, memory.Retain(piece))
	}
	kept.Data, kept.home = kept.data, kept
	return &kept.Message
}

// Release ends a Message that came from Retain or Call. It panics on any other.
func (m *Message) Release() {
	if m.home == nil || !m.home.owned || m != &m.home.Message {
		panic("messenger: Release of a Message that did not come from Retain or Call, or was released before")
	}
	m.home.release()
}

// An arrival is a received Message with the references behind it,
// or an Event that waits its turn among them.
type arrival struct {
	Message
	head  stack.Buffer
	data  stack.Buffers // the application may reslice Message.Data
	pools *pools
	owned bool // by the application

	event  Event
	cost   int // what it counts against Policy.RecvBytes
	queued time.Duration
	next   *arrival // in the inbox
}

// pools recycles what the data path would otherwise allocate for each message.
type pools struct {
	memory                   stack.Pool
	arrivals, batches, calls sync.Pool
}

func (p *pools) newArrival() *arrival {
	if a, ok := p.arrivals.Get().(*arrival); ok {
		return a
	}
	return &arrival{pools: p}
}

// take moves a message out of a decoder's frame.
func (a *arrival) take(f *msgr2.Frame) {
	h := &f.Header
	a.head, f.Head = f.Head, stack.Buffer{}
	a.data, f.Data = f.Data, a.data
	a.Type, a.Version, a.CompatVersion, a.Priority, a.TID = h.Type, h.Version, h.CompatVersion, h.Priority, h.TID
	a.Front, a.Middle, a.Data, a.home = f.Front, f.Middle, a.data, a
	f.Front, f.Middle = nil, nil
}

func (a *arrival) size() int { return len(a.Front) + len(a.Middle) + a.Data.Len() }

// smallPiece is the most that is copied rather than left to pin the buffer that it lies in.
const smallPiece = 8 << 10

// compact moves a small message to memory of its own, so that while it waits
// it does not pin a large read buffer or a registered chunk.
func (a *arrival) compact() {
	memory := &a.pools.memory
	if n := len(a.Front) + len(a.Middle); n > 0 && n <= smallPiece {
		defer a.head.Release()
		a.copyHead(memory)
	}
	for i, piece := range a.data {
		if piece.Len() <= smallPiece {
			a.data[i] = memory.Retain(stack.Borrow(piece.Bytes()))
			piece.Release()
		}
	}
}

func (a *arrival) copyHead(memory *stack.Pool) {
	n := len(a.Front)
	a.head = memory.Alloc(n + len(a.Middle))
	head := a.head.Bytes()
	copy(head, a.Front)
	copy(head[n:], a.Middle)
	a.Front, a.Middle = head[:n:n], head[n:]
}

func (a *arrival) release() {
	a.head.Release()
	a.data.Release()
	clear(a.data)
	*a = arrival{data: a.data[:0], pools: a.pools}
	if a.pools != nil {
		a.pools.arrivals.Put(a)
	}
}
