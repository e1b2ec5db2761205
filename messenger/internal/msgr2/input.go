package msgr2

import "github.com/asyncmsgr/msgr/stack"

const (
	// Pieces smaller than keepFrom are packed into buffers of spillSize, so that a peer
	// that trickles data cannot make us keep a read buffer for every few bytes.
	keepFrom  = 2 << 10
	spillSize = 16 << 10

	// GradualStart is the most that is allocated for a part before its bytes arrive, when
	// no window covers them. The allocation then doubles as it fills.
	GradualStart = 256 << 10
)

// An input cuts a stream that arrives in pieces into the parts of frames.
// It copies only what straddles pieces.
type input struct {
	pool   *stack.Pool
	pieces stack.Buffers // each with a reference, from next on
	next   int
	offset int // into pieces[next]

	joined  stack.Buffer // a part being put together
	size    int          // of the whole part
	filled  int
	gradual bool
}

// current returns the unread bytes of the first piece that has any. It
// releases the pieces before it, so earlier results of take end here.
func (in *input) current() []byte {
	for ; in.next < len(in.pieces); in.next, in.offset = in.next+1, 0 {
		piece := &in.pieces[in.next]
		if p := piece.Bytes(); in.offset < len(p) {
			return p[in.offset:]
		}
		piece.Release()
		*piece = stack.Buffer{}
	}
	in.pieces, in.next = in.pieces[:0], 0
	return nil
}

// more reports whether any byte is unread.
func (in *input) more() bool {
	return in.next+1 < len(in.pieces) || in.next < len(in.pieces) && in.offset < in.pieces[in.next].Len()
}

// hasRun reports whether the next n bytes lie in the current piece.
func (in *input) hasRun(n int) bool {
	return in.filled == 0 && in.next < len(in.pieces) && n <= in.pieces[in.next].Len()-in.offset
}

// cut is take after hasRun.
func (in *input) cut(n int) stack.Buffer {
	in.offset += n
	return in.pieces[in.next].Slice(in.offset-n, in.offset)
}

// take returns the next n bytes in one piece, or false if more must arrive.
// The caller retains the part if it needs it after the next call.
func (in *input) take(n int) (part stack.Buffer, ok bool) {
	if in.hasRun(n) {
		return in.cut(n), true
	}
	if in.filled > 0 && in.filled == in.size {
		in.dropJoined()
	}
	if in.filled == 0 {
		p := in.current()
		if len(p) == 0 {
			return part, n == 0
		}
		if len(p) >= n {
			return in.cut(n), true
		}
		in.startJoined(n, nil)
	}
	return in.fillJoined()
}

// startJoined makes the next take of n bytes begin with prefix, in memory of our own.
func (in *input) startJoined(n int, prefix []byte) {
	room := n
	if in.gradual {
		room = min(n, max(GradualStart, 2*len(prefix)))
	}
	joined := in.pool.Alloc(room)
	filled := copy(joined.Bytes(), prefix)
	in.dropJoined()
	in.joined, in.size, in.filled = joined, n, filled
}

func (in *input) fillJoined() (part stack.Buffer, ok bool) {
	for in.filled < in.size {
		if in.filled == in.joined.Len() {
			in.startJoined(in.size, in.joined.Bytes())
		}
		n := copy(in.joined.Bytes()[in.filled:], in.current())
		if n == 0 {
			return part, false
		}
		in.filled += n
		in.offset += n
	}
	return in.joined, true
}

func (in *input) dropJoined() {
	in.joined.Release()
	in.joined, in.size, in.filled = stack.Buffer{}, 0, 0
}

// takeSome returns from 1 to limit bytes, or false if more must arrive.
// The part ends as that of take does.
func (in *input) takeSome(limit int) (part stack.Buffer, ok bool) {
	if in.partial() > 0 {
		return in.fillJoined()
	}
	n := len(in.current())
	if n < keepFrom && n < limit {
		n = spillSize
	}
	return in.take(min(n, limit))
}

// partial returns the bytes held of a part that is not whole yet.
func (in *input) partial() int {
	if in.filled == in.size {
		return 0
	}
	return in.filled
}

func (in *input) release() {
	in.dropJoined()
	in.pieces[in.next:].Release()
	*in = input{pool: in.pool, gradual: in.gradual}
}
