package inbox

import (
	"iter"
	"maps"
	"math"
	"time"
)

// Requests tracks the work that the application has taken from a Conn, so that
// a shutdown can wait for it.
type Requests struct {
	// Unanswered is the calls received, less the replies to calls. It is only
	// a count, so that a peer cannot make us keep anything for a call.
	Unanswered      int
	leastUnanswered int // its lowest value since forgot
	forgot          time.Duration

	Retained int    // messages
	Progress uint64 // rises with each release and reply

	since time.Duration // no open request arrived before

	open map[uint64]Request // by TID: retained, and not replied to
}

// A Request is a message that the application has retained, and not replied to.
type Request struct {
	TID               uint64
	Type, Priority    uint16
	Arrived, Retained time.Duration
	copies            int
}

func (r *Requests) retain(request Request) {
	if r.Retained++; request.TID == 0 {
		return
	}
	if r.open == nil {
		r.open = make(map[uint64]Request)
	}
	if earlier, ok := r.open[request.TID]; ok {
		request = earlier
	}
	request.copies++
	r.open[request.TID], r.since = request, min(r.since, request.Arrived)
}

// Release undoes Inbox.Retain, and takes the TID that it returned.
func (r *Requests) Release(tid uint64) {
	r.Retained--
	r.Progress++
	if request := r.open[tid]; request.copies > 1 {
		request.copies--
		r.open[tid] = request
	} else {
		delete(r.open, tid)
	}
}

// Forget stops counting the calls that have been unanswered for a whole period, so that a
// shutdown does not wait for calls that the application ignores. The lowest count seen
// during the period stands for those.
func (r *Requests) Forget(now, period time.Duration) {
	if r.leastUnanswered = min(r.leastUnanswered, r.Unanswered); now-r.forgot >= period {
		r.Unanswered -= r.leastUnanswered
		r.leastUnanswered, r.forgot = r.Unanswered, now
	}
}

// Open returns the number of retained requests that have no reply.
func (r *Requests) Open() int { return len(r.open) }

// All yields those requests.
func (r *Requests) All() iter.Seq[Request] { return maps.Values(r.open) }

// Oldest returns the oldest of them if it arrived at or before by, and otherwise the zero
// Request. It scans them only if one may be that old.
func (r *Requests) Oldest(by time.Duration) (oldest Request) {
	if r.since > by {
		return oldest
	}
	r.since = math.MaxInt64
	for _, request := range r.open {
		if request.Arrived < r.since {
			oldest, r.since = request, request.Arrived
		}
	}
	if r.since > by {
		return Request{}
	}
	return oldest
}

// Reply notes a reply that was queued. If its request was retained, it is put in answered.
func (b *Inbox) Reply(tid uint64, toCall bool, answered *Request) {
	r := &b.Requests
	if r.Progress++; toCall && r.Unanswered > 0 {
		r.Unanswered--
	}
	if len(r.open) > 0 {
		*answered = r.open[tid]
		delete(r.open, tid)
	}
	if b.Current.TID == tid {
		b.Current.TID = 0
	}
}

// Retain records that the application retained a message from the handler. It returns the
// TID to pass to Release, which is 0 if the message was already answered.
func (b *Inbox) Retain(request Request) uint64 {
	if _, open := b.Requests.open[request.TID]; !open && b.Current.TID != request.TID {
		request.TID = 0
	}
	b.Requests.retain(request)
	return request.TID
}

// Handles reports whether the handler has the request with this TID, and has not replied.
func (b *Inbox) Handles(tid uint64) bool { return b.Current.IsMessage && b.Current.TID == tid }

// Priority returns that of the request with this TID, if the application still has it.
func (b *Inbox) Priority(tid uint64) uint16 {
	if b.Current.TID == tid {
		return b.Current.Priority
	}
	return b.Requests.open[tid].Priority
}
