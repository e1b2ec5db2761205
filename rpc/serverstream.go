package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// These are a serverCall's methods for its handler. As in gRPC, an error in
// sending or receiving a message ends the call with that status.

var (
	errHeaderSent   = status.Error(codes.Internal, "rpc: the header was already sent, or the call has ended")
	errNoRequest    = status.Error(codes.Internal, "cardinality violation: received no request message from non-client-streaming RPC")
	errManyRequests = status.Error(codes.Internal, "cardinality violation: received multiple request messages for non-client-streaming RPC")
	errNoReply      = status.Error(codes.Internal, "cardinality violation: received no response message from non-server-streaming RPC")
	errManyReplies  = status.Error(codes.Internal, "cardinality violation: expected <EOF> for non server-streaming RPCs, but received another message")
)

func (c *serverCall) Context() context.Context { return c.ctx }

func (c *serverCall) RecvMsg(v any) error {
	err := c.receive(v)
	if err != nil && err != io.EOF { //nolint:errorlint // gRPC's streams never wrap it
		c.end(err)
	}
	return err
}

func (c *serverCall) receive(v any) error {
	s, single := c.session.server, !c.method.IsClientStream
	if c.received {
		c.letGo()
	}
	p, err := c.next()
	if errors.Is(err, io.EOF) && single && !c.received {
		return errNoRequest
	} else if err != nil {
		return err
	}
	sizes, bulk, err := decode(c.codec, p, v, s.options.MaxRecvMsgSize, c)
	if err != nil {
		return err
	}
	if c.received = true; len(bulk) > 0 {
		c.context().setReceived(bulk)
	}
	if s.observers.received(c.ctx, v, sizes); !single || c.stream == nil {
		return nil
	}
	return expectEnd(c.next, s.options.MaxRecvMsgSize, errManyRequests)
}

// next returns the client's next payload, io.EOF, or a status.
func (c *serverCall) next() (p payload.Payload, err error) {
	if c.stream == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.hasRequest {
			return p, io.EOF
		}
		p, c.request, c.hasRequest = c.request, p, false
		return p, nil
	}
	quota := &c.session.quota
	item, grant, err := c.stream.in.Pop(c.ctx, quota.roomy())
	if errors.Is(err, io.EOF) {
		return p, err
	} else if err != nil {
		return p, status.FromContextError(err).Err()
	}
	c.takeInHand(item.Size)
	quota.hold(-queuedCost(item.Size))
	if err := c.stream.grant(c.ctx, grant); err != nil {
		item.Release()
		return p, sendStatus(c.ctx, err)
	}
	return item.Payload, nil
}

// takeInHand charges n bytes of the handler's current message to the quota, until letGo.
func (c *serverCall) takeInHand(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended { // or the last letGo may have passed
		c.session.quota.hold(n)
		c.inHand.Add(int64(n))
	}
}

// Inflate makes c a [payload.Meter].
func (c *serverCall) Inflate(n int) error {
	c.takeInHand(n)
	return cmp.Or(contextStatus(c.ctx), c.session.quota.checkBytes())
}

// letGo releases the message that the handler last received.
func (c *serverCall) letGo() {
	if c.bulk().dropReceived(); c.inHand.Load() != 0 {
		c.session.quota.hold(-int(c.inHand.Swap(0)))
	}
}

func (c *serverCall) SendMsg(v any) error {
	err := c.send(v)
	if err != nil {
		c.end(err)
	}
	return err
}

func (c *serverCall) send(v any) error {
	s := c.session.server
	if err := contextStatus(c.ctx); err != nil {
		return err
	}
	p, size, err := s.wire.encode(c.codec, v, c.bulk().takeAttached(), s.options.MaxSendMsgSize)
	if err != nil {
		return err
	}
	sizes := sizesOf(&p, size)
	if c.stream == nil {
		err = c.keepReply(p)
	} else {
		var f frame
		f.carry(p)
		err = c.sendStep(&f)
		p.Release()
	}
	if err == nil {
		s.observers.sent(c.ctx, v, sizes)
	}
	return err
}

// keepReply takes over p, which will go with the status.
func (c *serverCall) keepReply(p payload.Payload) (err error) {
	if !c.method.unary() { // its handler may reuse borrowed memory when SendMsg returns
		p.Own(&c.session.server.wire.memory)
	}
	c.mu.Lock()
	opens := !c.ended && !c.headerSent
	switch {
	case c.ended:
		err = errCanceled
	case c.hasReply:
		err = errManyReplies
	default:
		c.reply, c.hasReply, c.headerSent = p, true, true
	}
	c.mu.Unlock()
	if err != nil {
		p.Release()
	} else if opens {
		c.observeHeader(c.ctx)
	}
	return err
}

var errCanceled = status.FromContextError(context.Canceled).Err()

// sendStep sends f, with the header if that has not been sent. For a call without a stream
// it only freezes the header, which is sent with the status.
func (c *serverCall) sendStep(f *frame) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mu.Lock()
	ended, opens := c.ended, !c.ended && !c.headerSent
	if opens {
		f.Flags, f.Metadata, c.headerSent = f.Flags|envelope.Header, c.header, true
	}
	c.mu.Unlock()
	if ended {
		return errCanceled
	}
	if opens {
		c.observeHeader(c.ctx)
	}
	if c.stream == nil {
		return nil
	}
	if err := c.transmit(c.ctx, f); err != nil {
		return sendStatus(c.ctx, err)
	}
	return nil
}

// observeHeader must not be called while the header can change.
func (c *serverCall) observeHeader(ctx context.Context) {
	if o := &c.session.server.observers; o.any() {
		o.tell(ctx, &stats.OutHeader{Header: c.header.Copy(), Compression: compressorName(c.codec)})
	}
}

func (c *serverCall) SetHeader(md metadata.MD) error {
	if err := checkMetadata(md); err != nil {
		return err
	}
	return (*transportStream)(c).SetHeader(md)
}

func (c *serverCall) SendHeader(md metadata.MD) error {
	if err := checkMetadata(md); err != nil {
		return err
	}
	return (*transportStream)(c).SendHeader(md)
}

func (c *serverCall) SetTrailer(md metadata.MD) {
	_ = (*transportStream)(c).SetTrailer(md) // it fails only after the end
}

func checkMetadata(md metadata.MD) error {
	if err := envelope.CheckMetadata(md); err != nil {
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return nil
}

// A transportStream is a serverCall as [grpc.SetHeader] and its kin find it in the context.
type transportStream serverCall

func (t *transportStream) Method() string { return t.method.fullName }

func (t *transportStream) SetHeader(md metadata.MD) error {
	if len(md) == 0 {
		return nil
	}
	return t.addHeader(md)
}

func (t *transportStream) addHeader(md metadata.MD) error {
	over := t.ctx.Err() != nil
	t.mu.Lock()
	defer t.mu.Unlock()
	if over || t.ended || t.headerSent {
		return errHeaderSent
	}
	t.header = metadata.Join(t.header, md)
	return nil
}

func (t *transportStream) SendHeader(md metadata.MD) error {
	if err := contextStatus(t.ctx); err != nil {
		return err
	}
	if err := t.addHeader(md); err != nil {
		return err
	}
	c := (*serverCall)(t)
	err := c.sendStep(new(frame))
	if err != nil {
		c.end(err)
	}
	return err
}

func (t *transportStream) SetTrailer(md metadata.MD) error {
	over := t.ctx.Err() != nil
	t.mu.Lock()
	defer t.mu.Unlock()
	if over || t.ended {
		return errHeaderSent
	}
	t.trailer = metadata.Join(t.trailer, md)
	return nil
}
