// Package payload converts the messages of a call to bytes and back, and owns those bytes
// together with their bulk data.
//
// A [Codec] marshals and compresses with gRPC's registered codecs and compressors. A
// [Payload] holds the result, or a received message until it is decoded. Large payloads
// stay in the buffers where they arrived, and small ones are copied out.
package payload

import (
	"bytes"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	// Large is the size from which a Payload counts as bulk traffic, and stays
	// in the buffers where it arrived. A smaller one is copied out of them,
	// since it would keep several times its size alive.
	Large = 32 << 10

	// Under this size, pooled memory would be mostly waste.
	tiny = 256
)

// A Payload is one encoded message and its bulk. It has one owner, who releases it.
type Payload struct {
	Message stack.Buffer
	Bulk    stack.Buffers

	// Oversize, if not 0, is the size of a payload that was dropped for being over the limit.
	Oversize int
}

// Len returns the number of bytes held.
func (p *Payload) Len() int { return p.Message.Len() + p.Bulk.Len() }

// CheckSize returns a status if p was dropped for being over limit.
func (p *Payload) CheckSize(limit int) error {
	if p.Oversize == 0 {
		return nil
	}
	return status.Errorf(codes.ResourceExhausted,
		"rpc: received message larger than max (%d vs. %d); raise ServerOptions.MaxRecvMsgSize or grpc.MaxCallRecvMsgSize at the receiver", p.Oversize, limit)
}

// Release frees the memory, and leaves p empty.
func (p *Payload) Release() {
	p.Message.Release()
	p.Bulk.Release()
	*p = Payload{}
}

// Take makes a Payload of a message's Data, which stays the caller's. The first
// size bytes are the encoded message. data must have that many. soon says that
// it will be decoded at once, so that even a small one need not be copied.
func Take(data stack.Buffers, size int, soon bool, memory *stack.Pool) Payload {
	var p Payload
	total := data.Len()
	if (size >= Large || soon && size > 0) && data[0].Len() >= size {
		p.Message = memory.Retain(data[0].Slice(0, size))
	} else {
		p.Message = join(data, 0, size, memory)
	}
	switch bulk := total - size; {
	case bulk >= Large:
		for _, piece := range data {
			if size < piece.Len() {
				p.Bulk = append(p.Bulk, memory.Retain(piece.Slice(max(size, 0), piece.Len())))
			}
			size -= piece.Len()
		}
	case bulk > 0:
		p.Bulk = stack.Buffers{join(data, size, bulk, memory)}
	}
	return p
}

// join copies n bytes of data, from an offset, into one piece.
func join(data stack.Buffers, offset, n int, memory *stack.Pool) stack.Buffer {
	var joined stack.Buffer
	if n < tiny {
		joined = stack.Borrow(make([]byte, n))
	} else {
		joined = memory.Alloc(n)
	}
	rest := joined.Bytes()
	for i := 0; len(rest) > 0; i++ {
		piece := data[i].Bytes()
		skipped := min(offset, len(piece))
		rest, offset = rest[copy(rest, piece[skipped:]):], offset-skipped
	}
	return joined
}

// Own copies the pieces of the bulk that are borrowed.
func (p *Payload) Own(memory *stack.Pool) {
	for i, piece := range p.Bulk {
		if piece.Owner() == nil {
			p.Bulk[i] = memory.Retain(piece)
		}
	}
}

// Detach moves p to memory that needs no Release, for a reader that may never come.
func (p *Payload) Detach() {
	detached := Payload{Message: stack.Borrow(bytes.Clone(p.Message.Bytes())), Oversize: p.Oversize}
	if len(p.Bulk) > 0 {
		detached.Bulk = stack.Buffers{stack.Borrow(p.Bulk.AppendTo(make([]byte, 0, p.Bulk.Len())))}
	}
	p.Release()
	*p = detached
}
