package posix

import (
	"sync"

	"github.com/asyncmsgr/msgr/stack"
)

// maxPieces is IOV_MAX, the most pieces that one system call takes.
const maxPieces = 1024

// A writer passes one call's arguments and results to and from the poller's callback,
// as a reader does.
type writer struct {
	callback func(fd uintptr) bool

	mu      sync.Mutex    // held for a whole call; guards the rest
	head    []byte        // what is left of the first unwritten piece
	rest    stack.Buffers // the pieces after it
	wait    bool
	written int64
	err     error
}

func (s *socket) Write(p []byte) (int, error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	n, err := s.writeLocked(p, nil, true)
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error) {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.writeLocked(nil, src, true)
}

func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if !s.writer.mu.TryLock() {
		return 0, nil
	}
	defer s.writer.mu.Unlock()
	return s.writeLocked(nil, src, false)
}

func (s *socket) writeLocked(head []byte, rest stack.Buffers, wait bool) (int64, error) {
	w := &s.writer
	w.head, w.rest, w.wait, w.written, w.err = head, rest, wait, 0, nil
	w.advance(0)
	err := s.raw.Write(w.callback)
	w.head, w.rest = nil, nil
	if err == nil {
		err = w.err
	}
	if err != nil {
		return w.written, s.failure("write", err)
	}
	return w.written, nil
}

// advance drops n bytes, and leaves head empty only when nothing is left.
func (w *writer) advance(n int) {
	w.written += int64(n)
	for n >= len(w.head) && len(w.rest) > 0 {
		n -= len(w.head)
		w.head, w.rest = w.rest[0].Bytes(), w.rest[1:]
	}
	w.head = w.head[n:]
}

// onWritable reports whether the write is over; if not, the poller sleeps.
func (s *socket) onWritable(fd uintptr) bool {
	w := &s.writer
	for len(w.head) > 0 {
		n, offered, err := s.sendSome(fd)
		if wouldBlock(err) {
			return !w.wait
		}
		if err != nil {
			w.err = err
			return true
		}
		w.advance(n)
		if n < offered && !w.wait {
			return true // full, so asking again would be a wasted call
		}
	}
	return true
}

func (s *socket) sendSome(fd uintptr) (n, offered int, err error) {
	w := &s.writer
	if len(w.rest) == 0 {
		n, err = send(fd, w.head)
		return n, len(w.head), err
	}
	v := s.stack.vectors.Get().(*vector)
	defer s.stack.vectors.Put(v)
	v.add(w.head)
	offered = len(w.head)
	for i := range min(len(w.rest), maxPieces-1) {
		if piece := w.rest[i].Bytes(); len(piece) > 0 {
			v.add(piece)
			offered += len(piece)
		}
	}
	n, err = v.send(fd, offered)
	return n, offered, err
}
