package inbox

import "time"

// Requests tracks the work that the application has taken from a Conn, so that
// a shutdown can wait for it.
type Requests struct {
	// Unanswered is the calls received, less the replies to calls. It is only
	// a count, so that a peer cannot make us keep anything for a call.
	Unanswered      int
	leastUnanswered int // since forgot
	forgot          time.Duration

	Retained int    // messages
	Progress uint64 // rises with each release and reply

	open map[uint64]retained // by TID: retained, and not replied to
}

type retained struct {
	copies   int
	priority uint16
}

func (r *Requests) retain(tid uint64, priority uint16) {
	if r.Retained++; tid == 0 {
		return
	}
	if r.open == nil {
		r.open = make(map[uint64]retained)
	}
	r.open[tid] = retained{r.open[tid].copies + 1, priority}
}

// Release undoes Inbox.Retain, and takes the TID that it returned.
func (r *Requests) Release(tid uint64) {
	r.Retained--
	r.Progress++
	if request := r.open[tid]; request.copies > 1 {
		r.open[tid] = retained{request.copies - 1, request.priority}
	} else {
		delete(r.open, tid)
	}
}

// Forget stops counting the calls that have been unanswered for a whole period.
// The application ignores those, or their callers have given up.
func (r *Requests) Forget(now, period time.Duration) {
	if r.leastUnanswered = min(r.leastUnanswered, r.Unanswered); now-r.forgot >= period {
		r.Unanswered -= r.leastUnanswered
		r.leastUnanswered, r.forgot = r.Unanswered, now
	}
}

// Open returns the number of retained requests that have no reply.
func (r *Requests) Open() int { return len(r.open) }

// Reply notes a reply that was queued.
func (b *Inbox) Reply(tid uint64, toCall bool) {
	r := &b.Requests
	if r.Progress++; toCall && r.Unanswered > 0 {
		r.Unanswered--
	}
	if len(r.open) > 0 {
		delete(r.open, tid)
	}
	if b.Current.TID == tid {
		b.Current.TID = 0
	}
}

// Retain notes that the application retained a message that the handler got.
// If it has had its reply, it is no request any more, and Retain returns 0 in place of tid.
func (b *Inbox) Retain(tid uint64, priority uint16) uint64 {
	if _, open := b.Requests.open[tid]; !open && b.Current.TID != tid {
		tid = 0
	}
	b.Requests.retain(tid, priority)
	return tid
}

// Handles reports whether the handler has the request with this TID, and has not replied.
func (b *Inbox) Handles(tid uint64) bool { return b.Current.IsMessage && b.Current.TID == tid }

// Priority returns that of the request with this TID, if the application still has it.
func (b *Inbox) Priority(tid uint64) uint16 {
	if b.Current.TID == tid {
		return b.Current.Priority
	}
	return b.Requests.open[tid].priority
}
