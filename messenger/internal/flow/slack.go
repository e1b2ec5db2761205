package flow

import (
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	// SmallPiece is the size up to which copying a piece is cheaper than tracking the
	// memory that it keeps alive.
	SmallPiece = 8 << 10

	// Up to tinyPiece, copying is even cheaper than taking a reference.
	tinyPiece = 1 << 10

	// No stack reads into a larger buffer. A slice of one comes from the application, and
	// is not charged.
	largestReadBuffer = 256 << 10
)

// Slack bounds the memory that queued messages keep alive without using it. A piece of a
// message is often a slice of a much larger read buffer. It stays there while slack is
// available, and is otherwise copied out, which this module calls "tightening". Slack is
// safe for concurrent use.
type Slack struct {
	limit int64
	used  atomic.Int64
}

// Keep reports whether piece may be kept in place, and the slack taken for it.
func (s *Slack) Keep(piece stack.Buffer) (taken int, ok bool) {
	owner := piece.Owner()
	if piece.Len() <= tinyPiece || owner == nil {
		return 0, false
	}
	heap, isHeap := owner.(interface{ Size() int })
	if !isHeap || heap.Size() > largestReadBuffer {
		return 0, piece.Len() > SmallPiece
	}
	waste := heap.Size() - piece.Len()
	if waste <= piece.Len()/4 { // a copy could waste as much
		return 0, true
	}
	if piece.Len() <= SmallPiece {
		return 0, false
	}
	if s.used.Add(int64(waste)) > s.limit {
		s.Return(waste)
		return 0, false
	}
	return waste, true
}

// Tighten replaces the pieces that may not be kept with copies, and returns the slack taken for the others.
func (s *Slack) Tighten(pieces stack.Buffers, memory *stack.Pool) (taken int) {
	for i, piece := range pieces {
		n, ok := s.Keep(piece)
		if taken += n; !ok {
			pieces[i] = memory.Retain(stack.Borrow(piece.Bytes()))
			piece.Release()
		}
	}
	return taken
}

// Return gives back slack that was taken.
func (s *Slack) Return(taken int) {
	if taken != 0 {
		s.used.Add(-int64(taken))
	}
}
