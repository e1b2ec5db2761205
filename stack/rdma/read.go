package rdma

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/asyncmsgr/msgr/stack"
)

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	a, err := s.awaitBytesLocked()
	if err != nil {
		return 0, err
	}
	n := 0
	for ; a != nil && n < len(p); a = s.nextLocked() {
		copied := copy(p[n:], a.chunk.mem[a.off:a.end])
		n += copied
		s.consumeLocked(a, copied)
	}
	s.counters.copiedOnReceive.Add(uint64(n))
	s.endReadLocked(n)
	return n, nil
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("rdma: ReadBuffers needs a limit of at least 1")
	}
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	a, err := s.awaitBytesLocked()
	if err != nil {
		return dst, err
	}
	n := 0
	for ; a != nil && n < limit; a = s.nextLocked() {
		end := min(a.end, a.off+min(limit-n, len(a.chunk.mem)))
		var piece stack.Buffer
		if a.lent() || s.lendLocked(a) {
			piece = a.loan.Slice(a.off, end).Retain()
		} else {
			piece = s.stack.heap.Retain(stack.Borrow(a.chunk.mem[a.off:end]))
			s.counters.copiedOnReceive.Add(uint64(piece.Len()))
		}
		dst = append(dst, piece)
		n += piece.Len()
		s.consumeLocked(a, piece.Len())
	}
	s.endReadLocked(n)
	return dst, nil
}

// awaitBytesLocked waits until there is something to read.
func (s *socket) awaitBytesLocked() (*arrival, error) {
	for {
		switch {
		case s.closed:
			return nil, net.ErrClosed
		case s.readDeadline.passed:
			return nil, os.ErrDeadlineExceeded
		}
		if a := s.nextLocked(); a != nil {
			return a, nil
		}
		switch {
		case s.records.len() == 0 && s.end != nil:
			return nil, s.end
		case s.state == finished && errors.Is(s.end, io.EOF):
			return nil, fmt.Errorf("rdma: %s closed the connection before its offer was pulled: %w", s.peer, io.ErrUnexpectedEOF)
		case s.state == finished:
			return nil, s.end
		case s.records.len() > 0:
			s.pullLocked()
		case s.state == open:
			s.repostLocked() // while there is nothing better to do
		}
		s.reader.arm()
		s.waitLocked(&s.reader)
	}
}

// nextLocked returns the arrival that holds the next bytes, if they are here.
func (s *socket) nextLocked() *arrival {
	if s.pullsDone > 0 {
		return s.pulls.at(0)
	}
	if s.records.len() > 0 {
		if a := s.records.at(0); !a.isOffer {
			return a
		}
	}
	return nil
}

// lendLocked turns a's chunk into a loan, if the pool can spare it.
func (s *socket) lendLocked(a *arrival) bool {
	c := a.chunk
	pulled := s.pullsDone > 0
	if pulled && !s.fromPullPool(a) {
		return false
	}
	spare, ok := c.pool.lend(!pulled && s.state != finished)
	if !ok {
		return false
	}
	a.spare = spare
	c.holder = s
	s.lent.Add(1)
	a.loan = c.block.Lend(c.mem[:a.end], c)
	return true
}

// consumeLocked moves past n bytes of a, which came from nextLocked.
func (s *socket) consumeLocked(a *arrival, n int) {
	s.unreadBytes -= int64(n)
	if a.off += n; a.off < a.end {
		return
	}
	s.counters.receivedChunks.Inc()
	if s.pullsDone > 0 {
		s.finishPullLocked()
		if s.pulls.len() > 0 || s.records.at(0).offer.Len > 0 {
			return
		}
	}
	s.finishRecordLocked()
}

func (s *socket) endReadLocked(n int) {
	s.counters.receivedBytes.Add(uint64(n))
	if s.pullDepth > 1 && s.records.len() > 0 && s.records.at(0).isOffer {
		s.pullLocked()
	}
	s.advanceLocked()
}
