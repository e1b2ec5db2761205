package rails

import (
	"fmt"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// maxWindow bounds the memory for unread and reordered ranges.
const maxWindow = 16 << 20

// An order puts ranges back in sequence. Its window starts small and grows
// with what the application reads, so an unauthenticated peer can pin little memory.
type order struct {
	next       uint64
	early      map[uint64]stack.Buffers // ranges after next; an End has no Buffers
	earlyBytes int
	ready      queue.Ring[piece]
	ended      bool // the End follows what is in ready

	accepted, consumed uint64 // window received and freed so far: bytes, plus Overhead per range
	bytesRead          uint64
}

type piece struct {
	stack.Buffer
	last bool // the last piece of its range
}

func (o *order) window() uint64 { return min(wire.FirstWindow+o.bytesRead, maxWindow) }

// limit returns the most that accepted may reach. It never decreases.
func (o *order) limit() uint64 { return o.consumed + o.window() }

// add takes ownership of the Buffers of a range.
func (o *order) add(number uint64, body stack.Buffers) error {
	if _, waiting := o.early[number]; waiting || number < o.next || o.ended {
		body.Release() // a duplicate, resent after a failover
		return nil
	}
	size := body.Len()
	if o.accepted += uint64(size) + wire.Overhead; o.accepted > o.limit() {
		body.Release()
		return fmt.Errorf("the peer sent %d bytes more than its window", o.accepted-o.limit())
	}
	if number > o.next {
		if o.early == nil {
			o.early = map[uint64]stack.Buffers{}
		}
		o.early[number] = append(stack.Buffers(nil), body...)
		o.earlyBytes += size
		return nil
	}
	for o.push(body); !o.ended && len(o.early) > 0; o.push(body) {
		var found bool
		if body, found = o.early[o.next]; !found {
			break
		}
		delete(o.early, o.next)
		o.earlyBytes -= body.Len()
	}
	return nil
}

func (o *order) push(body stack.Buffers) {
	o.next++
	o.ended = len(body) == 0
	for i, b := range body {
		*o.ready.Push() = piece{b, i == len(body)-1}
	}
}

// take appends up to limit bytes to dst.
func (o *order) take(dst stack.Buffers, limit int) stack.Buffers {
	for limit > 0 && o.ready.Len() > 0 {
		p := o.ready.At(0)
		b := p.Buffer
		if b.Len() > limit {
			b, p.Buffer = b.Slice(0, limit).Retain(), b.Slice(limit, b.Len())
		} else {
			if p.last {
				o.consumed += wire.Overhead
			}
			*o.ready.Pop() = piece{}
		}
		o.consumed += uint64(b.Len())
		o.bytesRead += uint64(b.Len())
		dst, limit = append(dst, b), limit-b.Len()
	}
	return dst
}

func (o *order) dropReady() {
	for o.ready.Len() > 0 {
		o.ready.Pop().Release()
	}
	o.ready.Shrink()
}

func (o *order) dropEarly() {
	for _, body := range o.early {
		body.Release()
	}
	o.early, o.earlyBytes = nil, 0
}
