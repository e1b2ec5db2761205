package load

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// A source makes the payloads that one Conn sends. Unless they are verified,
// all are the same memory, filled once.
type source struct {
	conn    *messenger.Conn
	size    int
	alloc   Alloc
	verify  bool
	seed    uint64
	pattern pattern

	socket atomic.Int64 // counts reconnects: registered memory belongs to one socket

	mu       sync.Mutex // guards the rest
	shared   stack.Buffer
	sharedOf int64 // socket + 1; 0 before the first use
}

func newSource(c *messenger.Conn, s Shape, size int, seed uint64, p pattern) *source {
	return &source{conn: c, size: size, alloc: s.Alloc, verify: s.Verify, seed: seed, pattern: p}
}

func (s *source) reconnected() { s.socket.Add(1) }

// share returns a reference to the common payload.
func (s *source) share(socket int64) stack.Buffer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sharedOf == 0 || s.sharedOf <= socket && s.alloc == Registered {
		s.shared.Release()
		s.shared, s.sharedOf = s.allocate(), socket+1
		s.pattern.fill(s.shared.Bytes(), 0) // untouched pages are all one page, and flatter every copy
	}
	if s.alloc == Heap {
		return s.shared
	}
	return s.shared.Retain()
}

func (s *source) allocate() stack.Buffer {
	if s.alloc == Heap {
		return stack.Borrow(make([]byte, s.size))
	}
	return s.conn.Alloc(s.size)
}

func (s *source) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared.Release()
	s.shared, s.sharedOf = stack.Buffer{}, 0
}

// A draft is one goroutine's outgoing message, used over and over.
type draft struct {
	messenger.Message
	source *source
	data   [1]stack.Buffer
	dataOf int64 // socket + 1; 0 before the first use
}

func (s *source) newDraft(messageType uint16) *draft {
	d := &draft{source: s}
	d.Type = messageType
	if s.size > 0 {
		d.Data = d.data[:]
	}
	return d
}

// prepare returns the message with a stamp, good until the next call.
func (d *draft) prepare(st stamp) *messenger.Message {
	s := d.source
	st.put(&d.Message)
	switch socket := s.socket.Load(); {
	case s.size == 0:
	case s.verify:
		// The messenger may still hold registered memory, but has copied what it borrowed.
		if s.alloc == Registered || d.data[0].Len() == 0 {
			d.data[0].Release()
			d.data[0] = s.allocate()
		}
		s.pattern.fill(d.data[0].Bytes(), st.offset(s.seed))
	case d.dataOf != socket+1:
		d.data[0].Release()
		d.data[0], d.dataOf = s.share(socket), socket+1
	}
	return &d.Message
}

func (d *draft) release() {
	d.data[0].Release()
	d.data[0], d.dataOf = stack.Buffer{}, 0
}
