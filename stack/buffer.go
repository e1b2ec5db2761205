package stack

import (
	"bytes"
	"sync/atomic"
)

// A Buffer is a run of bytes, either borrowed (good until the call that
// received it returns) or counted (good until its last Release).
// The zero Buffer is empty and borrowed.
type Buffer struct {
	// Four words at most, or the compiler keeps no Buffer in registers.
	bytes []byte
	loan  *loan // nil if borrowed
}

// Borrow wraps p, which stays the caller's.
func Borrow(p []byte) Buffer { return Buffer{bytes: p} }

// Bytes returns the Buffer's memory, not a copy.
func (b Buffer) Bytes() []byte { return b.bytes }

// Len returns the number of bytes.
func (b Buffer) Len() int { return len(b.bytes) }

// Slice returns bytes i to j. The result shares b's reference: release one of the two.
func (b Buffer) Slice(i, j int) Buffer {
	b.bytes = b.bytes[i:j:j]
	return b
}

// Owner returns whom the memory goes back to, or nil if b is borrowed.
// A stack knows its own registered memory by it.
func (b Buffer) Owner() Owner {
	if b.loan == nil {
		return nil
	}
	return b.loan.owner
}

// Retain returns a counted Buffer with a reference of its own. It copies a
// borrowed Buffer; [Pool.Retain] does so without allocating.
func (b Buffer) Retain() Buffer {
	if b.loan == nil {
		return new(Block).Lend(bytes.Clone(b.bytes), collected{})
	}
	if b.loan.references.Add(1) == 1 {
		b.loan.references.Add(-1)
		panic("stack: Retain of a Buffer after its last Release")
	}
	return b
}

// Release drops one reference, and does nothing to a borrowed Buffer.
// One too many is a bug, and panics unless the memory was reused several times since.
func (b Buffer) Release() {
	if b.loan != nil {
		b.loan.release()
	}
}

// Buffers is a byte string in pieces.
type Buffers []Buffer

// Len returns the number of bytes in all pieces.
func (bs Buffers) Len() int {
	n := 0
	for i := range bs {
		n += len(bs[i].bytes)
	}
	return n
}

// AppendTo appends a copy of the bytes to dst.
func (bs Buffers) AppendTo(dst []byte) []byte {
	for i := range bs {
		dst = append(dst, bs[i].bytes...)
	}
	return dst
}

// Release releases every piece.
func (bs Buffers) Release() {
	for i := range bs {
		bs[i].Release()
	}
}

// A Block counts the references to one piece of memory. A pool embeds one in
// each chunk. The zero Block is ready to lend.
type Block struct {
	// Loans take turns, so that a stale Buffer seldom finds its own in use again.
	loans  [4]loan
	latest uint8
}

type loan struct {
	references atomic.Int32
	owner      Owner
}

// An Owner gets memory back at its last Release.
type Owner interface {
	// Recycle runs on any goroutine, and must not block.
	Recycle()
}

// Lend returns p as a counted Buffer with one reference.
// It panics if the Block is still lent.
func (b *Block) Lend(p []byte, owner Owner) Buffer {
	if b.loans[b.latest].references.Load() != 0 {
		panic("stack: Lend of a Block that is still lent")
	}
	b.latest = (b.latest + 1) % uint8(len(b.loans))
	l := &b.loans[b.latest]
	l.owner = owner
	l.references.Store(1)
	return Buffer{bytes: p, loan: l}
}

func (l *loan) release() {
	switch left := l.references.Add(-1); {
	case left == 0:
		l.owner.Recycle()
	case left < 0:
		l.references.Add(1)
		panic("stack: Release of a Buffer after its last Release")
	}
}

// collected owns memory that the garbage collector takes back.
type collected struct{}

func (collected) Recycle() {}
