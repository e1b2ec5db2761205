package stream

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// A Reading is one call's request, and its result.
type Reading struct {
	Limit  int
	Into   []byte        // gets a copy of the bytes; if nil,
	Pieces stack.Buffers // they are appended to this
	N      int

	// Region, if set, has Into at Off. An offer is then pulled straight into it.
	Region *verbs.Region
	Off    int

	Lacking *chunk.Pool // for the Step Grow
}

// wantsBulk reports whether to pull ahead. A small read is likely a header, and the
// next read may supply memory to pull the payload into directly.
func (r *Reading) wantsBulk() bool { return r.Region == nil && r.Limit >= wire.MinChunkSize }

// Read takes what has arrived, up to r.Limit. It is Done once it has a byte or an error.
func (s *Stream) Read(r *Reading) (Step, error) {
	if s.Placing() {
		if over := s.endPlacing(r); !over {
			return Wait, nil
		} else if r.N > 0 {
			return Done, nil
		}
	}
	if s.closed {
		return Done, net.ErrClosed
	}
	q := &s.in
	a := q.next()
	if a == nil {
		return s.awaitBytes(r)
	}
	for ; a != nil && r.N < r.Limit; a = q.next() {
		n := min(a.end-a.off, r.Limit-r.N)
		if r.Into != nil {
			copy(r.Into[r.N:], a.chunk.Mem[a.off:a.off+n])
			s.config.Counters.CopiedOnReceive.Add(uint64(n))
		} else if piece, ok := s.borrow(a, n); ok {
			r.Pieces = append(r.Pieces, piece)
		} else if r.N == 0 {
			r.Lacking = a.chunk.Pool
			return Grow, nil
		} else {
			break
		}
		r.N += n
		s.consume(a, n)
	}
	s.config.Counters.ReceivedBytes.Add(uint64(r.N))
	if s.terms.PullDepth > 1 && r.wantsBulk() && q.records.len() > 0 && q.records.at(0).isOffer {
		s.pull()
	}
	s.advance()
	return Done, nil
}

// awaitBytes does what can be done while there is nothing to read.
func (s *Stream) awaitBytes(r *Reading) (Step, error) {
	switch q := &s.in; {
	case q.records.len() == 0 && q.end != nil:
		return Done, q.end
	case s.state == Finished && errors.Is(q.end, io.EOF):
		return Done, fmt.Errorf("rdma: %s closed the connection before its offer was pulled: %w", s.config.Peer, io.ErrUnexpectedEOF)
	case s.state == Finished:
		return Done, q.end
	case q.records.len() > 0 && r.Region != nil && q.pulls.len() == 0:
		s.place(r)
	case q.records.len() > 0:
		if s.pull() {
			r.Lacking = s.config.Memory.Pull
			return Grow, nil
		}
	case s.state == Open && len(s.window.empty) > 0:
		s.repost()
	}
	return Wait, nil
}

// borrow returns the next n bytes of a, lent or else copied. It reports false if
// they could be lent once the pool has grown.
func (s *Stream) borrow(a *arrival, n int) (stack.Buffer, bool) {
	if !a.lent {
		switch s.lend(a) {
		case chunk.GrowFirst:
			return stack.Buffer{}, false
		case chunk.Refused:
			s.config.Counters.CopiedOnReceive.Add(uint64(n))
			return s.config.Heap.Retain(stack.Borrow(a.chunk.Mem[a.off : a.off+n])), true
		}
	}
	piece := a.loan.Slice(a.off, a.off+n)
	if a.off+n < a.end {
		return piece.Retain(), true
	}
	a.loan = stack.Buffer{} // the last piece takes the Stream's own reference
	return piece, true
}

// lend turns a's chunk into a loan, if the pool can spare it.
func (s *Stream) lend(a *arrival) (verdict chunk.Verdict) {
	pulled := s.in.pullsDone > 0
	if pulled && !s.fromPullPool(a) {
		return chunk.Refused
	}
	if a.spare, verdict = a.chunk.Pool.Lend(!pulled && s.state != Finished); verdict == chunk.Granted {
		a.loan, a.lent = a.chunk.Loan(a.end, &s.loans), true
	}
	return verdict
}

// consume moves past n bytes of a, the next arrival.
func (s *Stream) consume(a *arrival, n int) {
	q := &s.in
	q.unreadBytes -= int64(n)
	if a.off += n; a.off < a.end {
		return
	}
	s.config.Counters.ReceivedChunks.Inc()
	if q.pullsDone > 0 {
		s.finishPull()
		if q.pulls.len() > 0 || q.records.at(0).offer.Len > 0 {
			return
		}
	}
	s.finishRecord()
}
