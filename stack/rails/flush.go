package rails

import (
	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

type linkWriter struct {
	unacked queue.Ring[span]
	framed  int    // how many spans of unacked have been put in a batch
	acked   uint32 // the peer's latest Seen
	pace    pace

	// Acks and Probes are flags, not queued frames, so they cannot pile up if the peer does not read.
	owesAck, owesProbe bool
	toldSeen           uint32

	flushing bool          // a goroutine is writing to plain, and owns batch and scratch
	batch    stack.Buffers // holds its own references: a span may be resent or acknowledged during the write
	scratch  []byte        // the batch's headers and tiny ranges
}

func (l *link) hasOutputLocked() bool {
	return !l.dead && (l.framed < l.unacked.Len() || l.owesAck || l.owesProbe)
}

// kickLocked starts writing the pending output of l. If inline is set, the caller
// writes what it can, and the lock is dropped meanwhile.
func (s *socket) kickLocked(l *link, inline bool) {
	if inline {
		s.flushLocked(l)
	} else if !l.flushing && l.hasOutputLocked() {
		l.flushing = true
		s.stack.tasks.Go(func() { l.drain(0) })
	}
}

// flushLocked writes what l accepts without blocking, and leaves the rest to a goroutine.
// It drops the lock during the write.
func (s *socket) flushLocked(l *link) {
	if l.flushing || !l.hasOutputLocked() {
		return
	}
	l.flushing = true
	size := s.frameLocked(l)
	s.unlock()
	written, err := l.plain.TryWriteBuffers(l.batch)
	if err != nil || int(written) == size {
		l.releaseBatch()
	}
	s.mu.Lock()
	if len(l.batch) > 0 && !l.dead {
		s.stack.tasks.Go(func() { l.drain(int(written)) })
		return
	}
	s.garbage = append(s.garbage, l.batch...)
	l.batch, l.flushing = l.batch[:0], false
	if err != nil {
		s.writeFailedLocked(l)
	}
	s.kickLocked(l, false)
}

// drain writes the rest of the batch, and then batch after batch while there is output.
func (l *link) drain(written int) {
	s := l.socket
	for {
		var err error
		if len(l.batch) > 0 {
			from := cursor{rest: l.batch}
			rest := l.batch
			if written > 0 {
				from.next(nil, written)
				rest, written = append(stack.Buffers{from.head}, from.rest...), 0
			}
			_, err = l.plain.WriteBuffers(rest)
			l.releaseBatch()
		}
		s.mu.Lock()
		if l.flushing = false; err != nil {
			s.writeFailedLocked(l)
		}
		if l.flushing || !l.hasOutputLocked() {
			s.unlock()
			return
		}
		l.flushing = true
		s.frameLocked(l)
		s.unlock()
	}
}

// writeFailedLocked stops writing to l, and leaves it to the reader to drop it.
// The peer may have closed it after frames that we have yet to read.
func (s *socket) writeFailedLocked(l *link) {
	l.flushing = true
	s.reclaimLocked()
}

func (l *link) releaseBatch() {
	l.batch.Release()
	clear(l.batch)
	l.batch = l.batch[:0]
}

// frameLocked makes a batch of all that l has to send, and returns its size.
func (s *socket) frameLocked(l *link) (size int) {
	h := wire.Header{Seen: l.seen, Limit: s.order.limit()}
	b, start := l.scratch[:0], 0
	for ; l.framed < l.unacked.Len(); l.framed++ {
		sp := l.unacked.At(l.framed)
		h.Kind, h.Urgent, h.Number, h.Length = wire.Data, sp.sentAt != 0, sp.number, sp.size
		if sp.size == 0 {
			h.Kind = wire.End
		}
		if b = append(h.Append(b), sp.copied...); len(sp.kept) > 0 {
			l.batch, start, size = append(l.batch, stack.Borrow(b[start:])), len(b), size+sp.size
			for _, piece := range sp.kept {
				l.batch = append(l.batch, piece.Retain())
			}
		}
		s.toldLimit = h.Limit
	}
	if h.Number, h.Length = 0, 0; l.owesProbe {
		h.Kind, h.Urgent = wire.Probe, s.inDoubt
		b = h.Append(b)
	} else if len(b) == 0 {
		h.Kind = wire.Ack
		b = h.Append(b)
	}
	if start < len(b) {
		l.batch = append(l.batch, stack.Borrow(b[start:]))
	}
	l.scratch, l.owesAck, l.owesProbe, l.toldSeen = b, false, false, l.seen
	return size + len(b)
}
