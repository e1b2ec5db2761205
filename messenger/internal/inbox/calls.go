package inbox

import (
	"iter"
	"maps"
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

// Calls are a Conn's open Calls.
type Calls struct {
	first     *Call // saves a lone caller the map
	others    map[uint64]*Call
	last      uint64
	byHandler int
	since     time.Duration // no open Call began before

	Replies, Timeouts uint64
	ReplyTime         time.Duration // of the Replies together
}

// Open gives call a new TID, whose high bits are those of base.
func (t *Calls) Open(call *Call, base uint64) {
	t.last++
	if call.TID, call.Seq, call.Sent = base|t.last, 0, call.Began; call.ByHandler {
		t.byHandler++
	}
	t.since = min(t.since, call.Began)
	switch {
	case t.first == nil:
		t.first = call
	case t.others == nil:
		t.others = map[uint64]*Call{call.TID: call}
	default:
		t.others[call.TID] = call
	}
}

func (t *Calls) find(tid uint64) *Call {
	if t.first != nil && t.first.TID == tid {
		return t.first
	}
	return t.others[tid]
}

// Take closes the Call with this TID, and returns it, or nil.
func (t *Calls) Take(tid uint64) *Call {
	call := t.find(tid)
	switch call {
	case nil:
		return nil
	case t.first:
		t.first = nil
	default:
		delete(t.others, tid)
	}
	if call.ByHandler {
		t.byHandler--
	}
	call.Void()
	return call
}

// Has reports whether call is open.
func (t *Calls) Has(call *Call) bool { return t.find(call.TID) == call }

// All yields the open Calls, which may be taken meanwhile.
func (t *Calls) All() iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		if t.first != nil && !yield(t.first) {
			return
		}
		maps.Values(t.others)(yield)
	}
}

// Len returns the number of open Calls.
func (t *Calls) Len() int {
	if t.first != nil {
		return len(t.others) + 1
	}
	return len(t.others)
}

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
