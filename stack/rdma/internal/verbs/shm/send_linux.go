package shm

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// publishBytes is how much of a chain is written before the peer may start on it.
const publishBytes = 8 << 10

// A sender is a send queue. A request is carried out inside PostSend unless it,
// or one before it, has to wait for the peer; then the poller does it.
type sender struct {
	depth, maxSend int
	accepted       uint64        // requests; the caller's alone
	retired        atomic.Uint64 // those whose end was polled

	mu         sync.Mutex // guards the rest; while there is no backlog, the ring and its counts are the caller's alone
	out        ringWriter
	done       uint64 // requests ended
	sent       uint64 // SENDs
	peerPosted uint64 // the peer's receives, when last read
	reported   bool   // a completion has told why the pair failed

	// backlog has depth slots once it was needed, and holds the requests after
	// done, each at its number modulo depth.
	backlog []waiting
	waiting int
}

// A waiting request keeps its own copy of its inline bytes.
type waiting struct {
	verbs.Request
	inline [1][]byte
}

var errNotEstablished = errors.New("shm: the queue pair is not established")

func (q *queuePair) usable() error {
	switch {
	case q.closed:
		return errClosed
	case !q.established:
		return errNotEstablished
	}
	return nil
}

func (q *queuePair) PostSend(requests []verbs.Request) error {
	if err := q.usable(); err != nil {
		return err
	}
	s := &q.sender
	if s.accepted+uint64(len(requests))-s.retired.Load() > uint64(s.depth) {
		return fmt.Errorf("shm: more than %d requests: %w", s.depth, verbs.ErrQueueFull)
	}
	s.accepted += uint64(len(requests))

	s.mu.Lock()
	waited := s.waiting > 0
	for i := range requests {
		if r := &requests[i]; s.waiting > 0 || !q.tryLocked(r) {
			s.holdLocked(r)
		}
	}
	if waited {
		q.runBacklogLocked()
	} else {
		q.publish()
	}
	blocked := s.waiting > 0 && !waited
	if blocked {
		q.backlogged.Store(true)
	}
	s.mu.Unlock()

	if blocked {
		q.device.alert(q) // to be armed anew, for room
	} else {
		q.expectAnswer()
	}
	return nil
}

// TrySend implements [verbs.DirectSender]. It takes no lock: without a backlog,
// the poller leaves the send queue alone.
func (q *queuePair) TrySend(op verbs.Op, imm uint32, pieces [][]byte, n int) bool {
	if q.closed || !q.established || q.backlogged.Load() || q.failed() || q.peer.failed.Load() != 0 {
		return false
	}
	if status, waits := q.send(op, imm, pieces, n); waits || status != verbs.Success {
		return false
	}
	q.publish()
	q.expectAnswer()
	return true
}

// expectAnswer has the poller watch q again after a send, so that the reply needs no doorbell.
func (q *queuePair) expectAnswer() {
	if q.armed.Load() && q.armed.Swap(false) {
		q.device.call(q)
	}
}

func (s *sender) holdLocked(r *verbs.Request) {
	if s.backlog == nil {
		s.backlog = make([]waiting, s.depth)
	}
	slot := &s.backlog[(s.done+uint64(s.waiting))%uint64(s.depth)]
	slot.Request = *r
	slot.inline[0] = slot.inline[0][:0]
	for _, piece := range r.Inline {
		slot.inline[0] = append(slot.inline[0], piece...)
	}
	slot.Inline = slot.inline[:]
	s.waiting++
}

// tryBacklog is the poller's try at the waiting requests. It reports false if
// a PostSend was in the way.
func (q *queuePair) tryBacklog() bool {
	s := &q.sender
	if !s.mu.TryLock() {
		return false
	}
	if before := s.done; s.waiting > 0 {
		if q.runBacklogLocked(); s.done != before {
			q.idle = 0
		}
	}
	s.mu.Unlock()
	return true
}

func (q *queuePair) runBacklogLocked() {
	s := &q.sender
	for s.waiting > 0 && q.tryLocked(&s.backlog[s.done%uint64(s.depth)].Request) {
		s.waiting--
	}
	q.publish()
	if s.waiting == 0 {
		q.backlogged.Store(false) // last: it hands the ring back to TrySend
	}
}

// tryLocked ends r, the oldest request, unless it has to wait.
func (q *queuePair) tryLocked(r *verbs.Request) bool {
	s := &q.sender
	if q.peer.failed.Load() != 0 {
		q.fail(verbs.RetryExceeded)
	}
	status := verbs.Status(q.cause.Load())
	switch {
	case status != verbs.Success:
	case r.Op == verbs.Read:
		q.publish()
		status = q.read(r)
	default:
		var waits bool
		if status, waits = q.sendRequest(r); waits {
			return false
		}
	}
	s.done++
	if status == verbs.Success && !r.Signalled {
		return true
	}
	q.publish() // whoever sees the completion may close the pair at once
	if status != verbs.Success {
		q.Fail()
		if s.reported {
			status = verbs.Flushed
		}
		s.reported = true
	}
	q.device.complete(ended{id: r.ID, status: status, pair: q, retired: s.done})
	return true
}

func (q *queuePair) sendRequest(r *verbs.Request) (status verbs.Status, waits bool) {
	pieces := r.Inline
	if r.Region != nil {
		mem, ok := memoryOf(r.Region, r.Off, r.Len)
		if !ok {
			return verbs.LocalProtection, false
		}
		pieces = [][]byte{mem}
	}
	return q.send(r.Op, r.Imm, pieces, r.Len)
}

// send writes a SEND to the ring, unless it has to wait or fails.
func (q *queuePair) send(op verbs.Op, imm uint32, pieces [][]byte, length int) (status verbs.Status, waits bool) {
	s, n := &q.sender, 0
	for _, piece := range pieces {
		n += len(piece)
	}
	if n != length || n > s.maxSend {
		return verbs.LocalProtection, false
	}
	// A peer that lies about its receives only gets SENDs that it has no room for.
	if s.sent >= s.peerPosted {
		if s.peerPosted = q.peer.posted.Load(); s.sent >= s.peerPosted {
			return verbs.Success, true
		}
	}
	if !s.out.fits(n) {
		ok, err := s.out.nextSegment(q.peer.finished.Load())
		if err != nil {
			q.publish()
			q.abort(err)
			return verbs.DeviceError, false
		}
		if !ok {
			return verbs.Success, true
		}
	}
	s.out.write(pieces, n, kindOf(op), imm)
	s.sent++
	if s.out.hiddenBytes >= publishBytes {
		q.publish()
	}
	return verbs.Success, false
}

func (q *queuePair) publish() {
	if q.sender.out.publish() {
		q.notify(wantsData)
	}
}
