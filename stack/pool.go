package stack

import (
	"math/bits"
	"sync"
)

// Size classes run from 256 B to 1 GiB in four steps per doubling,
// so a Buffer wastes at most a fifth of its memory.
const (
	smallestClassBits = 8
	largestClassBits  = 30
	classesPerDouble  = 4
	classCount        = (largestClassBits-smallestClassBits)*classesPerDouble + 1
)

// A Pool allocates counted Buffers from the Go heap, and reuses their memory once they
// are released. As with [sync.Pool], the garbage collector frees memory that stays
// unused.
//
// The zero Pool is ready to use, and is safe for concurrent use. A nil *Pool is valid,
// and allocates new memory for every call.
type Pool struct {
	classes [classCount]sync.Pool
}

type pooled struct {
	block  Block
	memory []byte
	home   *sync.Pool
}

func (p *pooled) Recycle() { p.home.Put(p) }

// Size tells the messenger how much memory a slice of this Buffer keeps alive.
func (p *pooled) Size() int { return len(p.memory) }

// Alloc returns a counted Buffer of n bytes, which the caller must release. The memory
// is not zeroed.
func (p *Pool) Alloc(n int) Buffer {
	if p == nil || n > 1<<largestClassBits {
		return new(Block).Lend(make([]byte, n), collected{})
	}
	class, size := sizeClass(n)
	item, ok := p.classes[class].Get().(*pooled)
	if !ok {
		item = &pooled{memory: make([]byte, size), home: &p.classes[class]}
	}
	return item.block.Lend(item.memory[:n:n], item)
}

// Retain is like [Buffer.Retain], but copies a borrowed Buffer into memory from the pool.
func (p *Pool) Retain(b Buffer) Buffer {
	if b.loan != nil {
		return b.Retain()
	}
	kept := p.Alloc(len(b.bytes))
	copy(kept.bytes, b.bytes)
	return kept
}

// sizeClass returns the smallest class that holds n bytes, and its size.
func sizeClass(n int) (class, size int) {
	if n <= 1<<smallestClassBits {
		return 0, 1 << smallestClassBits
	}
	top := bits.Len(uint(n-1)) - 1
	stepBits := top - 2
	steps := (n-1)>>stepBits + 1 // 5 to 8
	return (top-smallestClassBits)*classesPerDouble + steps - classesPerDouble, steps << stepBits
}
