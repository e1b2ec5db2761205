package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
	"github.com/asyncmsgr/msgr/stack"
)

// Each side sends large messages at its low priority, and all others at low+1. The
// server's are above the client's because the messenger raises a reply to at least its
// request's priority.
const (
	clientLow uint16 = 0
	serverLow uint16 = 2
)

func isLow(m *messenger.Message) bool { return m.Priority%2 == 0 }

// A wire makes the messages of one Server or Client.
type wire struct {
	low      uint16
	proto    *payload.Codec // what a call uses unless it asks for another
	memory   stack.Pool
	messages sync.Pool
}

func protoCodec() *payload.Codec { return &payload.Codec{Marshaler: payload.Registered("")} }

// A frame is what one message carries.
type frame struct {
	envelope.Envelope
	payload payload.Payload // it stays the caller's
	low     bool
}

// carry makes f hold a message, at the priority that its size calls for.
func (f *frame) carry(p payload.Payload) {
	f.Flags |= envelope.Message
	f.payload, f.Size, f.Withheld, f.low = p, p.Message.Len(), p.Oversize, p.Len() >= payload.Large
}

func (w *wire) send(ctx context.Context, c *messenger.Conn, f *frame) error {
	return w.with(f, func(m *messenger.Message) error { return c.Send(ctx, m) })
}

func (w *wire) reply(ctx context.Context, c *messenger.Conn, tid uint64, f *frame) error {
	return w.with(f, func(m *messenger.Message) error { return c.Reply(ctx, tid, m) })
}

func (w *wire) call(ctx context.Context, c *messenger.Conn, f *frame) (reply *messenger.Message, err error) {
	err = w.with(f, func(m *messenger.Message) (err error) {
		reply, err = c.Call(ctx, m)
		return err
	})
	return reply, err
}

// with encodes f as a pooled Message, which is valid only during use.
func (w *wire) with(f *frame, use func(*messenger.Message) error) (err error) {
	m, ok := w.messages.Get().(*messenger.Message)
	if !ok {
		m = &messenger.Message{Type: envelope.MessageType}
	}
	if m.Priority = w.low; !f.low {
		m.Priority++
	}
	if f.payload.Message.Len() > 0 {
		m.Data = append(m.Data, f.payload.Message)
	}
	m.Data = append(m.Data, f.payload.Bulk...)
	if m.Middle, err = f.Append(m.Middle[:0]); err == nil {
		err = use(m)
	}
	clear(m.Data)
	m.Data = m.Data[:0]
	w.messages.Put(m)
	return err
}

// parse fills e from m, and returns its weight. The error is a status.
func parse(m *messenger.Message, e *envelope.Envelope) (weight int, err error) {
	if m.Type != envelope.MessageType {
		return 0, status.Errorf(codes.Internal, "rpc: a message of type %d has no envelope; both ends must use package rpc", m.Type)
	}
	if weight, err = e.Parse(m.Middle); err == nil && e.Size > m.Data.Len() {
		err = fmt.Errorf("it tells of a message of %d bytes, and %d came", e.Size, m.Data.Len())
	}
	if err != nil {
		return 0, status.Errorf(codes.Internal, "rpc: a garbled envelope: %v", err)
	}
	return weight, nil
}

// take returns the payload of m, or only its size if that is over limit. soon is as for [payload.Take].
func (w *wire) take(m *messenger.Message, e *envelope.Envelope, limit int, soon bool) payload.Payload {
	if size := m.Data.Len(); size > limit || e.Withheld > 0 {
		return payload.Payload{Oversize: max(size, e.Withheld)}
	}
	return payload.Take(m.Data, e.Size, soon, &w.memory)
}

// encode returns v and its bulk, which it takes over, and the size of v before compression.
func (w *wire) encode(codec *payload.Codec, v any, bulk stack.Buffers, limit int) (p payload.Payload, size int, err error) {
	p.Bulk = bulk
	if p.Message, size, err = codec.Encode(v, &w.memory); err == nil && p.Len() > limit {
		err = status.Errorf(codes.ResourceExhausted,
			"rpc: trying to send message larger than max (%d vs. %d); raise ServerOptions.MaxSendMsgSize or grpc.MaxCallSendMsgSize", p.Len(), limit)
	}
	if err != nil {
		p.Release()
	}
	return p, size, err
}

// decode fills v from p, which it takes over. The caller owns the bulk.
func decode(codec *payload.Codec, p payload.Payload, v any, limit int, meter payload.Meter) (sizes, stack.Buffers, error) {
	size, err := codec.Decode(&p, v, limit, meter)
	if err != nil {
		p.Release()
		return sizes{}, nil, err
	}
	defer p.Message.Release()
	return sizesOf(&p, size), p.Bulk, nil
}

// sendStatus makes a status of the error from sending under ctx.
func sendStatus(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return contextStatus(ctx)
	case errors.Is(err, messenger.ErrTooLarge):
		return status.Errorf(codes.ResourceExhausted, "rpc: %v", err)
	case errors.Is(err, envelope.ErrTooHeavy):
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return status.Errorf(codes.Unavailable, "rpc: %v", err)
}

// contextStatus returns why ctx has ended, or nil.
func contextStatus(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	return nil
}
