package inbox

import (
	"iter"
	"maps"

	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
)

// A Call is one wait for a reply.
type Call struct {
	outbox.Ticket
	TID       uint64
	ByHandler bool // the caller is the same Conn's handler

	// Whoever takes the Call from its table sets Reply or Err, and signals Done, of capacity 1.
	Done  chan struct{}
	Reply *Arrival
	Err   error
}

// Calls are a Conn's open Calls.
type Calls struct {
	open      map[uint64]*Call
	last      uint64
	byHandler int
}

// Open gives call a new TID, whose high bits are those of base.
func (t *Calls) Open(call *Call, base uint64) {
	if t.open == nil {
		t.open = make(map[uint64]*Call)
	}
	t.last++
	call.TID, call.Seq = base|t.last, 0
	if t.open[call.TID] = call; call.ByHandler {
		t.byHandler++
	}
}

// Take closes the Call with this TID, and returns it, or nil.
func (t *Calls) Take(tid uint64) *Call {
	call := t.open[tid]
	if call == nil {
		return nil
	}
	if delete(t.open, tid); call.ByHandler {
		t.byHandler--
	}
	call.Void()
	return call
}

// Has reports whether call is open.
func (t *Calls) Has(call *Call) bool { return t.open[call.TID] == call }

// All yields the open Calls, which may be taken meanwhile.
func (t *Calls) All() iter.Seq[*Call] { return maps.Values(t.open) }

// Len returns the number of open Calls.
func (t *Calls) Len() int { return len(t.open) }

// ByHandler returns how many of them are the Conn's own handler's.
func (t *Calls) ByHandler() int { return t.byHandler }
