package rpc

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// invoke is Invoke, inside the interceptors.
func (c *Client) invoke(ctx context.Context, method string, request, reply any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	call := unaryCall{clientCall: clientCall{client: c, ctx: ctx, method: method, options: opts}}
	err := call.begin(&grpc.StreamDesc{})
	if err == nil {
		err = call.run(request, reply)
	}
	call.end(&call.ending, err)
	return err
}

// A unaryCall is one messenger Call. The request carries the method, metadata and message.
// The reply carries the header, message, status and trailer.
type unaryCall struct {
	clientCall
	ending ending
}

func (c *unaryCall) run(request, reply any) error {
	p, size, err := c.client.wire.encode(c.codec, request, share(nil, c.sendBulk), c.maxSend)
	if err != nil {
		return err
	}
	defer p.Release()
	for attempts := 1; ; attempts++ {
		var f frame
		if err := c.attempt(&f); err != nil {
			return err
		}
		f.Flags |= envelope.End
		f.carry(c.cc.fit(p))
		c.client.observers.sent(c.ctx, request, sizesOf(&p, size))
		if again, err := c.exchange(&f, reply); !again || attempts == mostAttempts {
			return err
		}
	}
}

// exchange makes the Call, and releases the connection. again says that the call did not run, and may go elsewhere.
func (c *unaryCall) exchange(f *frame, reply any) (again bool, err error) {
	m, err := c.client.wire.call(c.ctx, c.cc.conn, f)
	if err != nil {
		if errors.Is(err, messenger.ErrOutcomeUnknown) && c.ctx.Err() != nil {
			c.cc.abandon(c.ctx, f.Call, contextStatus(c.ctx), f.low)
		} else {
			defer c.cc.release()
		}
		return c.turnedAway(err), c.failure(err)
	}
	defer m.Release()
	c.cc.release()
	var e envelope.Envelope
	if _, err := parse(m, &e); err != nil {
		return false, err
	}
	if !e.Flags.Has(envelope.End) || e.Call != f.Call && e.Code == codes.OK {
		return false, status.Error(codes.Internal, "rpc: a garbled envelope: the reply does not end its call")
	}
	if e.Flags.Has(envelope.GoAway) && e.Code == codes.Unavailable {
		c.cc.Retire()
		return true, e.Err()
	}
	c.ending = ending{header: e.Metadata, trailer: e.Trailer, hasHeader: e.Flags.Has(envelope.Header)}
	c.observeHeader(&e)
	defer c.observeTrailer(&e)
	if err := e.Err(); err != nil {
		return false, err
	}
	if !e.Flags.Has(envelope.Message) {
		return false, errNoReply
	}
	return false, c.takeReply(c.client.wire.take(m, &e, c.maxRecv, true), reply)
}

func (c *unaryCall) takeReply(p payload.Payload, reply any) error {
	sizes, bulk, err := decode(c.codec, p, reply, c.maxRecv, nil)
	if err != nil {
		return err
	}
	if c.recvBulk != nil {
		*c.recvBulk = bulk
	} else {
		bulk.Release()
	}
	c.client.observers.received(c.ctx, reply, sizes)
	return nil
}
