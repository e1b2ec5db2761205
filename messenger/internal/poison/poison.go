// Package poison makes a use after release fail in the user's tests.
//
// Under the race detector, the application gets each message in fresh memory, which is
// overwritten at the last release and never reused. A slice kept too long then holds wrong
// bytes at once, and reading it is reported as a race.
package poison

import (
	"bytes"

	"github.com/asyncmsgr/msgr/stack"
)

// Byte is what released memory is filled with.
const Byte = 0xdb

type guarded struct {
	block    stack.Block
	memory   []byte
	original stack.Buffer
}

// Copy returns a counted copy of parts, which lie in original. It keeps a
// reference to that, so that the stack's accounts are as they would be without it.
func Copy(original stack.Buffer, parts ...[]byte) stack.Buffer {
	g := &guarded{memory: bytes.Join(parts, nil)}
	if original.Owner() != nil {
		g.original = original.Retain()
	}
	return g.block.Lend(g.memory, g)
}

// Alloc returns a counted Buffer of n bytes.
func Alloc(n int) stack.Buffer {
	g := &guarded{memory: make([]byte, n)}
	return g.block.Lend(g.memory, g)
}

func (g *guarded) Recycle() {
	if len(g.memory) > 0 {
		g.memory[0] = Byte
	}
	for done := 1; done < len(g.memory); done *= 2 { // the detector checks a copy as one access
		copy(g.memory[done:], g.memory[:done])
	}
	g.original.Release()
}
