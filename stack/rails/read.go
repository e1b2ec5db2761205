package rails

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// Each link has a goroutine, its pump, that reads it whether or not the
// application does. But a hop between goroutines doubles a short round trip. So
// after this many small ranges in a row on one link, its pump parks, and callers
// of Read read that link themselves. The pump takes over again when data comes
// on another link, when a writer waits for acknowledgements, or when a tick
// finds nobody reading.
const directAfter = 8

type reader struct {
	order        order
	toldLimit    uint64 // the highest window limit that is sure to reach the peer
	readDeadline deadline

	source *link // the link of the latest range
	streak int   // small ranges in a row from source
	direct *link // the link that Read reads itself, while its pump is parked
}

type linkReader struct {
	unparked    sync.Cond
	reading     bool          // a goroutine is reading plain, and owns input
	interrupted bool          // plain's deadline is in the past
	input       stack.Buffers // reused
	decoder     wire.Decoder
	seen        uint32 // numbered frames that have arrived
}

func (s *socket) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	var room [8]stack.Buffer
	pieces, err := s.ReadBuffers(room[:0], len(p))
	for _, b := range pieces {
		n += copy(p[n:], b.Bytes())
	}
	pieces.Release()
	return n, err
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("rails: ReadBuffers needs a limit of at least 1")
	}
	s.mu.Lock()
	defer s.unlock()
	for {
		switch {
		case s.closed:
			return dst, errClosed
		case s.readDeadline.passed:
			return dst, os.ErrDeadlineExceeded
		case s.order.ready.Len() > 0:
			if dst = s.order.take(dst, limit); s.order.limit()-s.toldLimit >= s.order.window()/4 {
				s.announceLocked()
			}
			return dst, nil
		case s.order.ended:
			return dst, io.EOF
		case s.err != nil:
			return dst, s.err
		case s.direct != nil && !s.direct.reading:
			s.fillLocked(s.direct)
		default:
			s.readable.Wait()
		}
	}
}

// announceLocked sends an Ack with the window limit on every link, since any one may be dead.
// It drops the lock during the writes.
func (s *socket) announceLocked() {
	s.toldLimit = s.order.limit()
	for _, l := range s.links {
		l.owesAck = true
		s.flushLocked(l)
	}
}

func (l *link) pump() {
	s := l.socket
	s.mu.Lock()
	for !l.dead || l.reading {
		if l.reading || s.direct == l {
			l.unparked.Wait()
		} else {
			s.fillLocked(l)
		}
	}
	l.decoder.Release()
	s.unlock()
	l.plain.Close()
}

// fillLocked reads l once and handles the frames. It drops the lock during the read.
func (s *socket) fillLocked(l *link) {
	l.reading = true
	s.unlock()
	input, err := l.plain.ReadBuffers(l.input[:0], l.decoder.Want())
	s.mu.Lock()
	if l.reading = false; l.interrupted {
		l.interrupted = false
		if failed := l.plain.SetReadDeadline(time.Time{}); errors.Is(err, os.ErrDeadlineExceeded) {
			err = failed
		}
	}
	for _, b := range input {
		if l.heard, l.probing = true, false; err == nil && !l.dead {
			err = l.decoder.Feed(b, l)
		}
		b.Release()
	}
	clear(input)
	l.input = input
	switch {
	case s.order.ended:
		s.announceLocked() // without a last Ack, the peer would treat our close as a rail failure
		s.finishLocked(errPeerClosed)
	case err != nil:
		s.dropLocked(l, err)
	case s.closed && s.deliveredLocked():
		s.finishLocked(errClosed)
	}
	if s.closed {
		s.order.dropReady()
	}
	if s.order.ready.Len() > 0 || s.direct == l {
		s.readable.Broadcast()
	}
	if s.direct != l {
		l.unparked.Signal()
	}
	s.stirLocked()
	s.flushLocked(l)
}

// Receive acts on a frame, under the socket's lock.
func (l *link) Receive(h *wire.Header, body stack.Buffers) error {
	s := l.socket
	if err := s.acknowledgedLocked(l, h); err != nil {
		body.Release()
		return err
	}
	switch h.Kind {
	case wire.Probe:
		l.owesAck, s.probeDue = true, s.probeDue || h.Urgent
	case wire.Data, wire.End:
		if err := s.order.add(h.Number, body); err != nil {
			return err
		}
		l.seen++
		l.owesAck = l.owesAck || h.Urgent
		l.rail.tally.received += uint64(h.Length)
		s.noteSourceLocked(l, h.Length)
	}
	return nil
}

func (s *socket) noteSourceLocked(l *link, size int) {
	if s.source != l {
		s.source = l
		s.reclaimLocked()
	}
	// With a backlog of unread ranges, nobody may be calling Read, so the pump must go on.
	if s.direct == nil && size < bulk && s.order.ready.Len() < directAfter && !s.writerWaits && !s.closed {
		if s.streak++; s.streak >= directAfter {
			s.direct = l
		}
	}
}

// reclaimLocked gives the direct link back to its pump.
func (s *socket) reclaimLocked() {
	if s.streak = 0; s.direct != nil {
		s.wakeReadersLocked()
		s.direct.unparked.Signal()
		s.direct = nil
	}
}

func (s *socket) wakeReadersLocked() {
	if s.readable.Broadcast(); s.direct != nil {
		s.direct.interruptLocked()
	}
}

func (l *link) interruptLocked() {
	if l.reading && !l.interrupted {
		l.interrupted = true
		_ = l.plain.SetReadDeadline(time.Unix(1, 0)) // fails only if the read does too
	}
}
