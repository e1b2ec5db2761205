package mtls

import (
	"os"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	recordSize = 16 << 10 // the most plain text in one

	// largestSeal is how much is encrypted for one write to the plain socket.
	// What is sealed counts as taken, so it is also the most that a socket queues.
	largestSeal = 128 << 10
)

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.WriteBuffers(stack.Buffers{stack.Borrow(p)})
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.write(src, true)
}

func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if !s.writing.TryLock() {
		return 0, nil
	}
	defer s.writing.Unlock()
	return s.write(src, false)
}

// write encrypts src in batches of up to largestSeal, and passes each to the plain
// socket. An encrypted record must be sent whole, so a batch counts as written once it
// is encrypted. Deadlines apply only to the wait for the previous batch.
func (s *socket) write(src stack.Buffers, wait bool) (n int64, err error) {
	text := cursor{rest: src}
	for left, queued := src.Len(), false; left > 0 || queued && wait || n == 0; {
		if free, err := s.acquire(wait); !free {
			return n, err
		}
		if left == 0 {
			return n, s.release(nil)
		}
		size := min(left, largestSeal)
		if err := s.seal(&text, size); err != nil {
			return n, s.release(err)
		}
		if queued, err = s.pass(s.wire.take()); err != nil {
			return n, err
		}
		n, left = n+int64(size), left-size
	}
	return n, nil
}

// acquire waits until the previous batch has been written, and marks the socket busy.
func (s *socket) acquire(wait bool) (acquired bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed.Load():
			return false, errClosed
		case s.writeErr != nil:
			return false, s.writeErr
		case !s.deadline.IsZero() && time.Until(s.deadline) <= 0:
			return false, os.ErrDeadlineExceeded
		case !s.busy:
			s.busy = true
			return true, nil
		case !wait:
			return false, nil
		case s.deadline.IsZero():
			s.changed.Wait()
		default:
			timer := time.AfterFunc(time.Until(s.deadline), s.wake)
			s.changed.Wait()
			timer.Stop()
		}
	}
}

func (s *socket) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed.Broadcast()
}

// release undoes acquire, and returns err. A non-nil err fails all later writes.
func (s *socket) release(err error) error {
	s.mu.Lock()
	s.busy, s.writeErr = false, err
	closed := s.closed.Load()
	s.changed.Broadcast()
	s.mu.Unlock()
	if closed {
		s.hangUp()
	}
	return err
}

// pass writes records to the plain socket, then releases them and calls s.release. If
// the plain socket is full, a goroutine finishes the job; it ends at the latest when
// that socket closes.
func (s *socket) pass(records stack.Buffer) (queued bool, err error) {
	s.vector[0] = records
	n, err := s.plain.TryWriteBuffers(s.vector[:])
	s.vector[0] = stack.Buffer{}
	if err != nil || int(n) == records.Len() {
		records.Release()
		return false, s.release(err)
	}
	go func() {
		_, err := s.plain.WriteBuffers(stack.Buffers{records.Slice(int(n), records.Len())})
		records.Release()
		_ = s.release(err) // the next write reports it
	}()
	return true, nil
}

// seal encrypts the next size bytes of text. Small pieces share a record.
func (s *socket) seal(text *cursor, size int) (err error) {
	s.wire.expect(size)
	var shared stack.Buffer
	defer func() { shared.Release() }()
	for size > 0 && err == nil {
		p := text.next(size)
		if len(p) < min(size, recordSize) {
			if shared.Len() == 0 {
				shared = s.wire.memory.Alloc(min(size, recordSize))
			}
			p = append(shared.Bytes()[:0], p...)
			for room := min(size, recordSize); len(p) < room; {
				p = append(p, text.next(room-len(p))...)
			}
		}
		_, err = s.tls.Write(p)
		size -= len(p)
	}
	return err
}

// A cursor walks over Buffers without changing them.
type cursor struct {
	head []byte
	rest stack.Buffers
}

// next returns from 1 to most bytes, of which there must be some.
func (c *cursor) next(most int) (p []byte) {
	for len(c.head) == 0 {
		c.head, c.rest = c.rest[0].Bytes(), c.rest[1:]
	}
	n := min(most, len(c.head))
	p, c.head = c.head[:n], c.head[n:]
	return p
}
