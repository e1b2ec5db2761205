package rails

import (
	"fmt"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

const (
	tiny = 1 << 10  // fewer bytes are cheaper to copy than to retain
	bulk = 16 << 10 // a smaller write is not worth striping

	// Small writes stay on the lead until it has this much in flight.
	leadBacklog = 64 << 10

	// Writes this large are sent by one goroutine per link, so that the copies run in parallel.
	parallel = 128 << 10
)

type writer struct {
	writing       bool // a write is in progress and owns view; others wait
	writerWaits   bool
	view          stack.Buffers // reused
	numbered      uint64
	spent, limit  uint64 // window used and granted so far: bytes, plus Overhead per range
	writeDeadline deadline
}

// A span is a range of the stream, kept until the peer acknowledges it.
type span struct {
	number uint64
	size   int    // 0 for the End
	copied []byte // the data, if it is tiny; otherwise it is in kept
	kept   stack.Buffers
	sentAt time.Duration // 0 unless it asks for an Ack at once
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.write(stack.Buffers{stack.Borrow(p)}, true)
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error)    { return s.write(src, true) }
func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) { return s.write(src, false) }

func (s *socket) write(src stack.Buffers, wait bool) (written int64, err error) {
	s.mu.Lock()
	defer s.unlock()
	for ; s.writing; s.writable.Wait() {
		if err = s.writeErrorLocked(); err != nil || !wait {
			return 0, err
		}
	}
	s.writing = true
	total, from := src.Len(), cursor{rest: src}
	left := total
	for err = s.writeErrorLocked(); err == nil && left > 0; {
		if l, size := s.placeLocked(left); l != nil {
			if l = s.sendLocked(l, &from, size); l != nil {
				left -= size
				s.kickLocked(l, total < parallel)
			}
		} else if wait {
			s.reclaimLocked()
			s.writerWaits = true
			s.writable.Wait()
			s.writerWaits = false
		} else {
			break
		}
		if left > 0 {
			err = s.writeErrorLocked()
		}
	}
	s.writing = false
	s.writable.Broadcast()
	return int64(total - left), err
}

func (s *socket) writeErrorLocked() error {
	switch {
	case s.closed:
		return errClosed
	case s.writeDeadline.passed:
		return os.ErrDeadlineExceeded
	}
	return s.err
}

// placeLocked chooses the link and size of the next range, with left bytes still to write.
// It returns nil if the window or the best link is full.
func (s *socket) placeLocked(left int) (*link, int) {
	// One Overhead is this range's, and one is kept for the End.
	room := int(min(s.limit-s.spent, maxWindow)) - 2*wire.Overhead
	if left = min(left, room); left <= 0 {
		return nil, 0
	}
	if left < bulk && s.lead.pace.inFlight < leadBacklog {
		return s.lead, left
	}
	l := s.soonestLocked(left)
	if !l.pace.hasRoom() {
		return nil, 0
	}
	return l, l.pace.cut(left)
}

// soonestLocked returns the link that would be first to deliver size more bytes.
func (s *socket) soonestLocked(size int) *link {
	now, best := s.stack.now(), s.lead
	for _, l := range s.links {
		if l.rank == s.lead.rank {
			l.pace.forgetIfStale(now)
		}
	}
	for _, l := range s.links {
		if l.rank == best.rank && l.pace.arrival(size) < best.pace.arrival(size) {
			best = l
		}
	}
	return best
}

// sendLocked queues the next size bytes on l, or on another link if l fails
// meanwhile. It returns that link, or nil if the socket has ended.
func (s *socket) sendLocked(l *link, from *cursor, size int) *link {
	s.view = from.next(s.view[:0], size)
	defer clear(s.view)
	if size <= tiny {
		sp := s.queueLocked(l, size)
		sp.copied = s.view.AppendTo(sp.copied)
		return l
	}
	s.unlock()
	kept := keep(s.view, &s.stack.buffers)
	s.mu.Lock()
	if s.closed || s.err != nil {
		s.garbage = append(s.garbage, kept...)
		return nil
	}
	if l.dead {
		l = s.lead
	}
	s.queueLocked(l, size).kept = kept
	return l
}

// queueLocked numbers a span, which the caller fills.
func (s *socket) queueLocked(l *link, size int) *span {
	sp := l.unacked.Push()
	*sp = span{number: s.numbered, size: size, copied: sp.copied[:0]}
	s.numbered++
	s.spent += uint64(size) + wire.Overhead
	s.chargeLocked(l, sp)
	return sp
}

func (s *socket) chargeLocked(l *link, sp *span) {
	l.rail.tally.sent += uint64(sp.size)
	if l.pace.inFlight += sp.size; l.pace.inFlight >= bulk || s.closed {
		sp.sentAt = s.stack.now()
	}
	s.stirLocked()
}

func (s *socket) sendEndLocked() {
	s.progress = s.stack.now()
	s.queueLocked(s.lead, 0)
	s.flushLocked(s.lead)
}

// resendLocked moves the spans of a dead link to the others.
func (s *socket) resendLocked(dead *link) {
	for dead.unacked.Len() > 0 {
		sp := dead.unacked.Pop()
		l := s.soonestLocked(sp.size)
		l.rail.tally.resent += uint64(sp.size)
		s.chargeLocked(l, sp)
		*l.unacked.Push(), *sp = *sp, span{}
	}
	for _, l := range s.links {
		l.owesAck = true // the dead link may have had the latest window
		s.kickLocked(l, false)
	}
}

// acknowledgedLocked applies the acknowledgement and window limit that every header carries.
func (s *socket) acknowledgedLocked(l *link, h *wire.Header) error {
	count := h.Seen - l.acked
	if count > uint32(l.framed) {
		return fmt.Errorf("the peer acknowledged %d frames, of %d in flight", count, l.framed)
	}
	l.acked, l.framed, s.limit = h.Seen, l.framed-int(count), max(s.limit, h.Limit)
	var timed int
	var firstSent time.Duration
	for range count {
		sp := l.unacked.Pop()
		if l.pace.inFlight -= sp.size; sp.sentAt != 0 {
			if timed += sp.size; firstSent == 0 {
				firstSent = sp.sentAt
			}
		}
		s.discardLocked(sp)
	}
	if timed > 0 {
		s.progress = s.stack.now()
		l.pace.delivered(timed, firstSent, s.progress)
	}
	if s.writerWaits {
		s.writable.Broadcast()
	}
	return nil
}

func (s *socket) discardLocked(sp *span) {
	if s.garbage == nil {
		s.garbage = sp.kept
	} else {
		s.garbage = append(s.garbage, sp.kept...)
	}
	sp.kept = nil
}

// deliveredLocked reports whether the peer has all that was written.
func (s *socket) deliveredLocked() bool {
	for _, l := range s.links {
		if l.unacked.Len() > 0 {
			return false
		}
	}
	return true
}

// A cursor walks through a byte string in pieces.
type cursor struct {
	head stack.Buffer
	rest stack.Buffers
}

// next appends the next n bytes to dst, without references of their own.
func (c *cursor) next(dst stack.Buffers, n int) stack.Buffers {
	for n > 0 {
		for c.head.Len() == 0 {
			c.head, c.rest = c.rest[0], c.rest[1:]
		}
		step := min(n, c.head.Len())
		dst, c.head, n = append(dst, c.head.Slice(0, step)), c.head.Slice(step, c.head.Len()), n-step
	}
	return dst
}

// keep retains the large counted pieces of view, and copies each run of the others into one.
func keep(view stack.Buffers, pool *stack.Pool) stack.Buffers {
	kept := make(stack.Buffers, 0, min(len(view), 8))
	for len(view) > 0 {
		run := 0
		for run < len(view) && (view[run].Owner() == nil || view[run].Len() < tiny) {
			run++
		}
		if run == 0 {
			kept, view = append(kept, view[0].Retain()), view[1:]
			continue
		}
		joined := pool.Alloc(view[:run].Len())
		view[:run].AppendTo(joined.Bytes()[:0])
		kept, view = append(kept, joined), view[run:]
	}
	return kept
}
