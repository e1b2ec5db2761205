package inbox

import (
	"iter"
	"math"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
	"github.com/asyncmsgr/msgr/stack"
)

// A Call is one wait for a reply.
type Call struct {
	outbox.Ticket
	TID       uint64
	ByHandler bool // the caller is the same Conn's handler

	Type  uint16
	Began time.Duration
	Timed clock.Sample
	For   Waiter // the Conn whose request the caller serves, or nil

	Into    stack.Buffer // for the reply's data; may be empty
	Written bool         // a reader may be writing to Into, so Done is not signalled until it stops

	// Whoever takes the Call from its table sets Reply or Err, and signals Done, of capacity 1.
	Done  chan struct{}
	Reply *Arrival
	Err   error
}

// A Waiter is a Conn whose requests wait for another Conn.
type Waiter interface{ Name() string }

// Calls are a Conn's open Calls. The low bits of a TID are its index in a table.
// Open skips the TIDs whose slots are taken, so a lookup needs no hash and no search.
type Calls struct {
	slots     []*Call // a power of two of them, at most half in use
	count     int
	last      uint64
	byHandler int
	since     time.Duration // no open Call began before

	Replies, Timeouts uint64
	ReplyTime         time.Duration // of the Replies together
}

func (t *Calls) slot(tid uint64) **Call { return &t.slots[tid&uint64(len(t.slots)-1)] }

// Open gives call a new TID, whose high bits are those of base.
func (t *Calls) Open(call *Call, base uint64) {
	if t.count++; 2*t.count > len(t.slots) {
		t.grow()
	}
	for t.last++; *t.slot(t.last) != nil; {
		t.last++
	}
	if call.TID, call.Seq, call.Sent = base|t.last, 0, call.Began; call.ByHandler {
		t.byHandler++
	}
	*t.slot(t.last), t.since = call, min(t.since, call.Began)
}

func (t *Calls) grow() {
	open := t.All()
	const fewest = 16 // fill whole cache lines, so that two workers' tables share none
	t.slots = make([]*Call, max(fewest, 2*len(t.slots)))
	for call := range open {
		*t.slot(call.TID) = call
	}
}

// Shrink frees the table if no Call is open.
func (t *Calls) Shrink() {
	if t.count == 0 {
		t.slots = nil
	}
}

func (t *Calls) find(tid uint64) *Call {
	if t.count > 0 {
		if call := *t.slot(tid); call != nil && call.TID == tid {
			return call
		}
	}
	return nil
}

// Take closes the Call with this TID, and returns it, or nil.
func (t *Calls) Take(tid uint64) *Call {
	call := t.find(tid)
	if call == nil {
		return nil
	}
	if *t.slot(tid), t.count = nil, t.count-1; call.ByHandler {
		t.byHandler--
	}
	call.Void()
	return call
}

// Has reports whether call is open.
func (t *Calls) Has(call *Call) bool { return t.find(call.TID) == call }

// All yields the open Calls, which may be taken meanwhile.
func (t *Calls) All() iter.Seq[*Call] {
	slots := t.slots
	return func(yield func(*Call) bool) {
		for _, call := range slots {
			if call != nil && !yield(call) {
				return
			}
		}
	}
}

// Len returns the number of open Calls.
func (t *Calls) Len() int { return t.count }

// ByHandler returns how many of them are the Conn's own handler's.
func (t *Calls) ByHandler() int { return t.byHandler }

// Oldest returns the oldest open Call if it began at or before by, and otherwise nil. It
// scans the Calls only if one may be that old.
func (t *Calls) Oldest(by time.Duration) (oldest *Call) {
	if t.since > by {
		return nil
	}
	for call := range t.All() {
		if oldest == nil || call.Began < oldest.Began {
			oldest = call
		}
	}
	if t.since = math.MaxInt64; oldest != nil {
		t.since = oldest.Began
	}
	if t.since > by {
		return nil
	}
	return oldest
}
