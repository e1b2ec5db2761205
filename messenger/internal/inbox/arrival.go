package inbox

import (
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/poison"
	"github.com/asyncmsgr/msgr/stack"
)

// An Arrival is a received message or fragment with the references behind it,
// or an event that waits its turn among them. It has one owner at a time, who
// may use it without a lock.
type Arrival struct {
	Header        msgr2.Header
	Front, Middle []byte
	Data          stack.Buffers
	Size          int           // of the frame; after Open, of the message
	At            time.Duration // when its last byte was read
	Event         int           // 0 for a message

	head    stack.Buffer // under Front and Middle
	cost    int          // with the later fragments
	tight   Tightness
	isTight bool

	placed, dataSize int // bytes that lie in a caller's memory; and all data, with the later fragments'

	more, last *Arrival // the later fragments
	place      queue.Node[Arrival]
	store      *Store // nil if the application made the message
}

// Tightness records how many pieces of a frame were checked against the [flow.Slack], and
// the slack that they took.
type Tightness struct{ pieces, slack int }

// A Store makes and recycles the Arrivals of all Conns. It is safe for concurrent use.
type Store struct {
	Memory *stack.Pool
	Slack  *flow.Slack

	arrivals sync.Pool
}

func (s *Store) newArrival() *Arrival {
	if s != nil {
		if a, ok := s.arrivals.Get().(*Arrival); ok {
			return a
		}
	}
	return &Arrival{store: s}
}

func (s *Store) memory() *stack.Pool {
	if s == nil {
		return nil
	}
	return s.Memory
}

// Take moves a message out of a decoder's frame, into spare if that is not nil. It also takes over t.
func (s *Store) Take(spare *Arrival, f *msgr2.Frame, size int, t *Tightness, at time.Duration) *Arrival {
	a := spare
	if a == nil {
		a = s.newArrival()
	}
	if f.Head.Owner() != nil {
		a.head, f.Head = f.Head, stack.Buffer{}
		a.Front, a.Middle, f.Front, f.Middle = f.Front, f.Middle, nil, nil
	}
	a.Data, f.Data = f.Data, a.Data
	a.Header, a.Size, a.cost, a.At = f.Header, size, size+flow.Overhead, at
	a.placed, f.Placed = f.Placed, 0
	a.tight, *t = *t, Tightness{}
	return a
}

// Event returns an Arrival that stands for an event.
func (s *Store) Event(event int, at time.Duration) *Arrival {
	a := s.newArrival()
	a.Event, a.At = event, at
	return a
}

// Tighten checks the pieces that t does not cover yet.
func (s *Store) Tighten(pieces stack.Buffers, t *Tightness) {
	t.slack += s.Slack.Tighten(pieces[t.pieces:], s.Memory)
	t.pieces = len(pieces)
}

// Loosen gives back the slack of pieces that are gone.
func (s *Store) Loosen(t *Tightness) {
	s.Slack.Return(t.slack)
	*t = Tightness{}
}

// Retain returns an Arrival with references of its own to the parts of a
// message. from is the Arrival that they lie in, if they lie in one. s may be nil.
func (s *Store) Retain(front, middle []byte, data stack.Buffers, from *Arrival) *Arrival {
	a := s.newArrival()
	a.Front, a.Middle, a.Size = front, middle, len(front)+len(middle)+data.Len()
	if from != nil && from.head.Owner() != nil {
		a.head = from.head.Retain()
	} else if len(front)+len(middle) > 0 {
		a.copyHead(0)
	}
	for _, piece := range data {
		a.Data = append(a.Data, s.memory().Retain(piece))
	}
	return a
}

// Tight reports whether Tighten was called.
func (a *Arrival) Tight() bool { return a.isTight }

// Tighten copies the pieces of a that would keep much more memory alive than a is charged
// for. It must be called before a is queued.
func (a *Arrival) Tighten() {
	a.isTight = true
	if a.Size <= flow.SmallPiece {
		a.pack()
		return
	}
	if taken, ok := a.store.Slack.Keep(a.head); ok {
		a.tight.slack += taken
	} else if len(a.Front)+len(a.Middle) > 0 {
		a.copyHead(0)
	}
	a.store.Tighten(a.Data, &a.tight)
}

// pack moves a small message into one buffer of its own.
func (a *Arrival) pack() {
	if a.Size == 0 {
		return
	}
	data := a.copyHead(a.Data.Len())
	a.Data.AppendTo(data.Bytes()[:0])
	a.Data.Release()
	clear(a.Data)
	if a.Data = a.Data[:0]; data.Len() > 0 {
		a.Data = append(a.Data, data.Retain())
	}
}

// copyHead moves Front and Middle to a new head, and returns extra bytes after them.
func (a *Arrival) copyHead(extra int) stack.Buffer {
	front, end := len(a.Front), len(a.Front)+len(a.Middle)
	head := a.store.memory().Alloc(end + extra)
	copy(head.Bytes(), a.Front)
	copy(head.Bytes()[front:], a.Middle)
	a.setHead(head, front, end)
	return head.Slice(end, end+extra)
}

func (a *Arrival) setHead(head stack.Buffer, front, end int) {
	a.head.Release()
	a.head, a.Front, a.Middle = head, head.Bytes()[:front:front], head.Bytes()[front:end:end]
}

// Open joins a's fragments into one message for the application. It may copy the whole
// message, so no lock may be held.
func (a *Arrival) Open() {
	if a.more != nil || poison.Enabled {
		a.open()
	}
}

func (a *Arrival) open() {
	if a.more != nil {
		a.joinHeads()
		a.joinData()
	}
	if poison.Enabled {
		a.guard()
	}
}

func (a *Arrival) joinHeads() {
	front, end := 0, 0
	for f := a; f != nil; f = f.more {
		front, end = front+len(f.Front), end+len(f.Front)+len(f.Middle)
	}
	if end == len(a.Front)+len(a.Middle) {
		return
	}
	head := a.store.Memory.Alloc(end)
	fronts, middles := head.Bytes()[:front], head.Bytes()[front:]
	for f := a; f != nil; f = f.more {
		fronts, middles = fronts[copy(fronts, f.Front):], middles[copy(middles, f.Middle):]
		f.head.Release()
		f.head = stack.Buffer{}
	}
	a.setHead(head, front, end)
}

func (a *Arrival) joinData() {
	for f := a.more; f != nil; f = f.more {
		a.Data, a.Size = append(a.Data, f.Data...), a.Size+f.Size
		clear(f.Data)
		a.tight.slack += f.tight.slack
		f.Data, f.tight = f.Data[:0], Tightness{}
	}
	a.more.Release()
	a.more, a.last = nil, nil
}

// guard gives the application memory that is poisoned at its release.
func (a *Arrival) guard() {
	if front, end := len(a.Front), len(a.Front)+len(a.Middle); end > 0 {
		a.setHead(poison.Copy(a.head, a.Front, a.Middle), front, end)
	}
	for i, piece := range a.Data {
		a.Data[i] = poison.Copy(piece, piece.Bytes())
		piece.Release()
	}
}

// Empty frees the memory of a message that was opened. No lock may be held.
// Release or Store.Take may follow.
func (a *Arrival) Empty() {
	if a.head.Owner() != nil {
		a.head.Release()
		a.head, a.Front, a.Middle = stack.Buffer{}, nil, nil
	}
	for i := range a.Data {
		if a.Data[i].Release(); !poison.Enabled {
			a.Data[i] = stack.Buffer{}
		}
	}
	if a.Data, a.isTight = a.Data[:0], false; poison.Enabled {
		a.Data = nil // a slice of it that was wrongly kept must go on pointing at the poison
	}
	if a.tight.slack != 0 {
		a.store.Loosen(&a.tight)
	}
}

// Release frees a and its later fragments. No lock may be held.
func (a *Arrival) Release() {
	for a != nil {
		next, s := a.more, a.store
		if a.Empty(); s != nil {
			*a = Arrival{Data: a.Data, store: s}
			s.arrivals.Put(a)
		}
		a = next
	}
}
