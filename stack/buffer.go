package stack

import (
	"bytes"
	"sync/atomic"
)

// A Buffer is a byte slice together with its ownership. There are two kinds:
//
//   - A borrowed Buffer, made by [Borrow], is valid only until the function that it
//     was passed to returns. To keep it longer, call [Buffer.Retain].
//   - A counted Buffer is reference-counted, and is valid until its last
//     [Buffer.Release], when its memory is reused.
//
// Copying a Buffer value does not add a reference. Retain and Release are safe for
// concurrent use. The zero Buffer is empty and borrowed.
type Buffer struct {
	// The compiler keeps a struct in registers only if it has at most four words.
	bytes []byte
	loan  *loan // nil if borrowed
}

// Borrow returns a borrowed Buffer that refers to p, without copying. The caller keeps
// ownership of p.
func Borrow(p []byte) Buffer { return Buffer{bytes: p} }

// Bytes returns the underlying memory, not a copy. The slice is valid only as long as b is.
func (b Buffer) Bytes() []byte { return b.bytes }

// Len returns the number of bytes in b.
func (b Buffer) Len() int { return len(b.bytes) }

// Slice returns the Buffer for b.Bytes()[i:j]. It does not add a reference, so release
// either b or the result, not both.
func (b Buffer) Slice(i, j int) Buffer {
	b.bytes = b.bytes[i:j:j]
	return b
}

// Owner returns the [Owner] of b's memory, or nil if b is borrowed. A transport can
// use it to recognize memory that it allocated.
func (b Buffer) Owner() Owner {
	if b.loan == nil {
		return nil
	}
	return b.loan.owner
}

// Retain returns a counted Buffer with the same contents, which the caller must
// release. If b is counted, Retain adds a reference. If b is borrowed, it copies the
// bytes to newly allocated memory; [Pool.Retain] avoids that allocation. Retain panics
// if it finds that b has already been fully released.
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

// Release drops one reference to a counted Buffer, and does nothing to a borrowed one.
// Releasing too often is a bug. It panics when detected, but can go unnoticed once the
// memory has been reused.
func (b Buffer) Release() {
	if b.loan != nil {
		b.loan.release()
	}
}

// Buffers is a sequence of bytes stored in several pieces, like [net.Buffers].
type Buffers []Buffer

// Len returns the total number of bytes in all pieces.
func (bs Buffers) Len() int {
	n := 0
	for i := range bs {
		n += len(bs[i].bytes)
	}
	return n
}

// AppendTo appends the bytes of all pieces to dst and returns the extended slice.
func (bs Buffers) AppendTo(dst []byte) []byte {
	for i := range bs {
		dst = append(dst, bs[i].bytes...)
	}
	return dst
}

// Release calls [Buffer.Release] on every piece.
func (bs Buffers) Release() {
	for i := range bs {
		bs[i].Release()
	}
}

// A Block holds the reference count for one piece of memory. It is needed only to
// write an allocator of counted Buffers, which keeps one Block with each piece. The
// zero Block is ready to use, and must not be copied after first use.
type Block struct {
	// Successive loans use different counters, so that a late Release of an old Buffer
	// usually panics instead of freeing the current one.
	loans  [4]loan
	latest uint8
}

type loan struct {
	references atomic.Int32
	owner      Owner
}

// An Owner is the allocator's handle on the memory of a counted [Buffer].
type Owner interface {
	// Recycle is called by the last Release, after which the memory may be reused. It
	// can be called on any goroutine, and must not block.
	Recycle()
}

// Lend returns p as a counted Buffer with one reference. The last Release calls
// owner.Recycle. Lend panics if the Buffer from the previous call has not been fully
// released.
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
