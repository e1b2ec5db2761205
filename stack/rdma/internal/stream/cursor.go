package stream

import (
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
)

// StageSize is how much ordinary memory is staged, that is, copied to exported memory,
// for one offer. The peer can then pull one part of a large buffer while the next is
// being copied.
const StageSize = 256 << 10

// A Cursor is how far a write has come. It belongs to the writer alone.
type Cursor struct {
	Rest  stack.Buffers
	Taken int64

	off       int          // in Rest[0]
	staged    stack.Buffer // an exported copy of the next bytes
	wasStaged bool         // some of Rest[0] was
	stageFrom int64        // staging failed for the bytes before this value of Taken
}

// more skips empty pieces, and reports whether any bytes are left.
func (c *Cursor) more() bool {
	for len(c.Rest) > 0 && c.Rest[0].Len() == 0 {
		c.Rest = c.Rest[1:]
	}
	return len(c.Rest) > 0
}

// advance takes n bytes of the first piece, and reports whether that ended it.
func (c *Cursor) advance(n int) bool {
	c.Taken += int64(n)
	if c.off += n; c.off < c.Rest[0].Len() {
		return false
	}
	c.Rest, c.off, c.wasStaged = c.Rest[1:], 0, false
	return true
}

// gather appends up to limit of the next bytes to parts, without advancing. It takes
// from the first piece, and from the following ones until it meets one longer than
// small.
func (c *Cursor) gather(parts [][]byte, limit, small int) (_ [][]byte, n int) {
	for i, piece := range c.Rest {
		part := piece.Bytes()
		if i == 0 {
			part = part[c.off:]
		} else if n == limit || len(part) > small {
			break
		}
		part = part[:min(len(part), limit-n)]
		parts, n = append(parts, part), n+len(part)
	}
	return parts, n
}

// Stage copies the next bytes into exported memory from alloc. If there is none,
// they will go in chunks.
func (c *Cursor) Stage(alloc func(n int) (stack.Buffer, bool)) {
	part := c.Rest[0].Bytes()[c.off:]
	if len(part) >= 2*StageSize {
		part = part[:StageSize]
	}
	var ok bool
	if c.staged, ok = alloc(len(part)); !ok {
		c.stageFrom = c.Taken + int64(len(part))
		return
	}
	// For long copies Go switches to instructions that are three times slower here, so
	// copy in parts.
	for off := 0; off < len(part); off += chunk.PullSize {
		copy(c.staged.Bytes()[off:], part[off:min(len(part), off+chunk.PullSize)])
	}
}
