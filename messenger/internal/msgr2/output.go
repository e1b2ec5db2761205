package msgr2

import "github.com/asyncmsgr/msgr/stack"

// BorrowsFrom is the size of the smallest borrowed piece that an Output does not copy.
const BorrowsFrom = 16 << 10

const (
	firstArenaSize = 4 << 10
	arenaSize      = 32 << 10

	// Below this size, copying a counted piece costs less than referring to it.
	// BorrowsFrom is higher, because a borrowed piece may have to be copied later anyway.
	referenceCountedFrom = 1<<10 + 1

	// Longer pieces are cut, so that a writer sees progress in a huge message.
	longestPiece = 1 << 20
)

// An Output is frames on their way to a socket. Small parts are packed into
// arenas, and large ones are kept by reference.
type Output struct {
	Pool   *stack.Pool
	Reused bool // it will be Reset and used again many times

	pieces  stack.Buffers // in wire order; their references are in held
	written int           // pieces that the socket has taken
	held    stack.Buffers
	size    int // bytes not yet taken
	borrows bool

	unsealed []unsealed

	first       []byte // the first arena, which stays from one use to the next; a socket only borrows it
	arena       stack.Buffer
	start, used int // arena[start:used] is not in pieces yet

	last preamble // of the last message; kept here and not in the Encoder, so an idle socket does not pay for it
}

// An unsealed is a run that Encoder.Seal is yet to encrypt.
type unsealed struct {
	plain stack.Buffer
	to    []byte
}

// Len returns the bytes not yet written.
func (o *Output) Len() int { return o.size }

// Unwritten returns what is left to write.
func (o *Output) Unwritten() stack.Buffers {
	o.endRun()
	return o.pieces[o.written:]
}

// Next returns the first pieces of Unwritten that reach size bytes, or all of them.
func (o *Output) Next(size int) stack.Buffers {
	pieces := o.Unwritten()
	for i := range pieces {
		if size -= pieces[i].Len(); size <= 0 {
			return pieces[:i+1]
		}
	}
	return pieces
}

// Advance drops n bytes from the front of Unwritten.
func (o *Output) Advance(n int) {
	o.size -= n
	for n > 0 {
		piece := &o.pieces[o.written]
		if n < piece.Len() {
			*piece = piece.Slice(n, piece.Len())
			return
		}
		n -= piece.Len()
		o.written++
	}
}

// Own copies what is borrowed and unwritten, so that its lender may return.
func (o *Output) Own() {
	if !o.borrows {
		return
	}
	o.borrows = false
	for i := o.written; i < len(o.pieces); i++ {
		if o.pieces[i].Owner() == nil {
			o.pieces[i] = o.Pool.Retain(o.pieces[i])
			o.held = append(o.held, o.pieces[i])
		}
	}
}

// Reset releases everything, and leaves o ready for reuse.
func (o *Output) Reset() {
	o.held.Release()
	clear(o.held)
	clear(o.pieces)
	for i := range o.unsealed {
		o.unsealed[i].plain.Release()
		o.unsealed[i] = unsealed{}
	}
	o.pieces, o.held, o.unsealed = o.pieces[:0], o.held[:0], o.unsealed[:0]
	o.written, o.size, o.borrows, o.arena, o.start, o.used = 0, 0, false, stack.Borrow(o.first), 0, 0
}

// grow appends n contiguous bytes, for the caller to fill.
func (o *Output) grow(n int) []byte {
	if o.used+n > o.arena.Len() {
		o.nextArena(n)
	}
	o.size += n
	o.used += n
	return o.arena.Bytes()[o.used-n : o.used]
}

func (o *Output) nextArena(n int) {
	o.endRun()
	o.start, o.used = 0, 0
	if o.first == nil && o.Reused && n <= firstArenaSize {
		o.first = make([]byte, firstArenaSize)
		o.arena = stack.Borrow(o.first)
		return
	}
	size := arenaSize
	if o.size == 0 {
		size = firstArenaSize
	}
	o.arena = o.Pool.Alloc(max(n, size))
	o.held = append(o.held, o.arena)
}

// growSealed is grow for a run that is encrypted as one, and ends with its tag.
func (o *Output) growSealed(n int) []byte {
	run := o.grow(n)
	o.unsealed = append(o.unsealed, unsealed{stack.Borrow(run), run})
	return run
}

// growSealedInto is growSealed for a run that is written from sealed, which o takes over.
func (o *Output) growSealedInto(sealed stack.Buffer) []byte {
	plain := o.Pool.Alloc(sealed.Len())
	o.unsealed, o.held = append(o.unsealed, unsealed{plain, sealed.Bytes()}), append(o.held, sealed)
	o.endRun()
	o.addPiece(sealed)
	o.size += sealed.Len()
	return plain.Bytes()
}

func (o *Output) endRun() {
	if o.used > o.start {
		o.addPiece(o.arena.Slice(o.start, o.used))
		o.start = o.used
	}
}

func (o *Output) append(b stack.Buffer) {
	n := b.Len()
	switch {
	case n == 0:
		return
	case n >= referenceCountedFrom && b.Owner() != nil:
		o.held = append(o.held, b.Retain())
	case n >= BorrowsFrom:
		o.borrows = true
	default:
		copy(o.grow(n), b.Bytes())
		return
	}
	o.endRun()
	o.addPiece(b)
	o.size += n
}

func (o *Output) addPiece(b stack.Buffer) {
	for b.Len() > longestPiece {
		o.pieces = append(o.pieces, b.Slice(0, longestPiece))
		b = b.Slice(longestPiece, b.Len())
	}
	o.pieces = append(o.pieces, b)
}
