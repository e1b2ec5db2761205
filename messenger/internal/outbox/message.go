package outbox

import (
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A Draft is a message as its sender gave it, in the sender's memory.
type Draft struct {
	Header msgr2.Header
	Body   msgr2.Body
	Size   int // of Body
	Lane   flow.Lane
	Rank   int
	Ticket *Ticket // nil unless the sender wants to know what becomes of it
}

// Cost returns what the message counts against the limits.
func (d *Draft) Cost() int { return d.Size + flow.Overhead }

// Small reports whether the message takes little enough work to be framed or copied under a lock.
func (d *Draft) Small() bool { return d.Size < msgr2.BorrowsFrom }

// A Ticket tracks a call's request until its last frame is numbered, so that it can be withdrawn.
type Ticket struct {
	Seq     uint64        // of that frame; 0 until then
	Sent    time.Duration // when, if it had to wait
	message *Message
}

// A Message is a Draft that the Outbox keeps, or a run of them. Its Header and Body do not change once it has begun to leave.
type Message struct {
	Draft
	Queued time.Duration

	id          uint64 // in order of queueing
	cut         int    // bytes that have been numbered
	begun       bool
	turn, order queue.Node[Message] // among its lane's unnumbered, and among all undelivered
	nextFreed   *Message

	// In a run, Size and cut count the bytes of its records, which lie in Body.Front.
	isRun, retiring      bool
	count, numberedCount int // of its messages
	payload              int // the bytes of its message, or of a run's

	held  stack.Buffers // the references behind Body
	slack int
	store *Store
}

// A Store makes and recycles the Messages of all Conns. It is safe for concurrent use.
type Store struct {
	Memory *stack.Pool
	Slack  *flow.Slack

	messages sync.Pool
}

// Borrow returns a Message that still lies in the sender's memory.
func (s *Store) Borrow(d *Draft, now time.Duration) *Message {
	m := s.newMessage(now)
	data := append(m.Body.Data, d.Body.Data...)
	m.Draft, m.payload, m.count = *d, d.Size, 1
	m.Body.Data = data
	return m
}

func (s *Store) newMessage(now time.Duration) *Message {
	m, ok := s.messages.Get().(*Message)
	if !ok {
		m = &Message{store: s}
	}
	m.Queued = now
	return m
}

// Keep returns a Message that needs nothing of the sender's. Large counted
// pieces are retained, and all others are copied into one buffer.
func (s *Store) Keep(d *Draft, now time.Duration) *Message {
	m := s.Borrow(d, now)
	body := &m.Body
	toCopy := body.Front.Len() + body.Middle.Len()
	for i, piece := range body.Data {
		if taken, ok := s.Slack.Keep(piece); ok {
			m.held, m.slack = append(m.held, piece.Retain()), m.slack+taken
		} else {
			body.Data[i], toCopy = stack.Borrow(piece.Bytes()), toCopy+piece.Len()
		}
	}
	var room stack.Buffer
	if toCopy > 0 {
		room = s.Memory.Alloc(toCopy)
		m.held = append(m.held, room)
	}
	move := func(piece *stack.Buffer) {
		n := copy(room.Bytes(), piece.Bytes())
		*piece, room = room.Slice(0, n), room.Slice(n, room.Len())
	}
	move(&body.Front)
	move(&body.Middle)
	for i := range body.Data {
		if body.Data[i].Owner() == nil {
			move(&body.Data[i])
		}
	}
	return m
}

// Freed is a list of Messages that are done with.
type Freed struct{ first *Message }

// Empty reports whether there is nothing to release.
func (f Freed) Empty() bool { return f.first == nil }

// Release frees their memory. That can run the application's code, so no lock may be held.
func (f Freed) Release() {
	for m := f.first; m != nil; {
		next, s := m.nextFreed, m.store
		m.held.Release()
		s.Slack.Return(m.slack)
		clear(m.held)
		clear(m.Body.Data)
		data, held := m.Body.Data[:0], m.held[:0]
		*m = Message{}
		m.Body.Data, m.held, m.store = data, held, s
		s.messages.Put(m)
		m = next
	}
}
