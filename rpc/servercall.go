package rpc

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// A serverCall is one run of a handler, and its [grpc.ServerStream]. The client chooses
// how the call travels, whatever the kind of method: as a stream, or as one messenger
// Call.
type serverCall struct {
	// These never change.
	session  *session
	method   *method
	id       uint64
	stream   *stream // nil if it came by Call
	tid      uint64  // of that Call
	codec    *payload.Codec
	incoming metadata.MD
	arrived  time.Time
	timeout  time.Duration
	held     int // bytes charged to the quota until the call ends

	// These are written under mu, and read without.
	ctx       context.Context // the handler's: a lazyContext, with what stats handlers added
	real      atomic.Pointer[realContext]
	cancelled atomic.Bool

	inHand   atomic.Int64 // further bytes of the quota, for the message last received
	received bool         // a message has been received; used only by the receiving goroutine
	sending  sync.Mutex   // keeps a stream's header, messages and status in order; held while they wait

	mu                        sync.Mutex // guards the rest; it comes before the session's lock
	headerSent, ended, listed bool
	hasRequest, hasReply      bool
	request, reply            payload.Payload // if it came by Call
	header, trailer           metadata.MD
}

// Run runs the handler, and ends the call.
func (c *serverCall) Run() {
	began := time.Since(c.arrived)
	err := errHandlerFailed
	defer func() {
		if panicked := recover(); panicked != nil || err == errHandlerFailed { //nolint:errorlint // no handler can return it
			c.logFailure(panicked)
		}
		c.finish(err, began)
	}()
	c.observeBegin()
	if ended := contextStatus(c.ctx); ended != nil {
		err = ended
	} else {
		err = c.method.serve(c)
	}
}

// The client is not told the panic's value, which may hold anything.
var errHandlerFailed = status.Error(codes.Internal, "rpc: the handler panicked; the server's log has the cause")

func (c *serverCall) logFailure(panicked any) {
	s, cause := c.session.server, "runtime.Goexit"
	if panicked != nil {
		cause = fmt.Sprint(panicked)
	}
	s.warnings.Warn(s.log, c.method.fullName, "an rpc handler panicked",
		"method", c.method.fullName, "peer", c.session.conn.Peer().Addr, "panic", cause, "stack", string(debug.Stack()))
}

func (c *serverCall) observeBegin() {
	o := &c.session.server.observers
	if !o.any() {
		return
	}
	header, _ := metadata.FromIncomingContext(c.ctx)
	ctx := o.tag(c.ctx, c.method.fullName, false)
	c.mu.Lock()
	c.ctx = ctx
	c.mu.Unlock()
	o.tell(ctx, &stats.InHeader{
		FullMethod: c.method.fullName, Header: header, Compression: compressorName(c.codec),
		RemoteAddr: c.session.peer.Addr, LocalAddr: c.session.peer.LocalAddr,
	})
	o.tell(ctx, &stats.Begin{BeginTime: c.arrived, IsClientStream: c.method.IsClientStream, IsServerStream: c.method.IsServerStream})
}

func compressorName(codec *payload.Codec) string {
	if codec.Compressor == nil {
		return ""
	}
	return codec.Compressor.Name()
}

// finish runs after the handler returns. began is when the handler started, measured from
// the call's arrival.
func (c *serverCall) finish(err error, began time.Duration) {
	x, took := c.session, time.Since(c.arrived)
	c.method.pace.observe(took - began)
	x.inline.CompareAndSwap(c, nil)
	x.quota.returned()
	c.endAfter(err, took)
	c.letGo()
	if c.bulk().end(); c.stream != nil {
		x.quota.hold(-c.stream.abort(context.Canceled))
	}
	if o := &x.server.observers; o.any() {
		o.tell(c.ctx, &stats.End{BeginTime: c.arrived, EndTime: time.Now(), Error: statusOf(err).Err()})
	}
	x.quota.leave(c.held)
}

func (c *serverCall) asRequest() inline.Request {
	return inline.Request{Method: c.method.fullName, Arrived: c.arrived}
}

// statusOf returns the status that a handler's error stands for.
func statusOf(err error) *status.Status {
	if s, ok := status.FromError(err); ok {
		return s
	}
	return status.FromContextError(err)
}

// end sends the status, unless one was sent before. The handler may still be running.
func (c *serverCall) end(err error) { c.endAfter(err, time.Since(c.arrived)) }

func (c *serverCall) endAfter(err error, took time.Duration) {
	c.mu.Lock()
	first, unread, ctx := !c.ended, c.hasRequest, c.ctx
	c.ended, c.hasRequest = true, false
	c.cancelLocked() // which ends any wait under c.sending
	c.mu.Unlock()
	if !first {
		return
	}

	// Now that it has ended, nothing else writes what c.mu guards.
	if unread {
		c.request.Release()
	}
	if c.listed {
		c.session.forget(c)
	}
	if c.stream != nil {
		c.sending.Lock()
		defer c.sending.Unlock()
	}
	f := frame{Envelope: envelope.Envelope{Call: c.id, Flags: envelope.End, Trailer: c.trailer}}
	if err != nil {
		f.SetStatus(statusOf(err))
	}
	if c.hasReply && f.Code == codes.OK {
		f.carry(c.reply)
	}
	if !c.headerSent && len(c.header) > 0 || c.headerSent && c.stream == nil {
		f.Flags, f.Metadata = f.Flags|envelope.Header, c.header
	}
	c.sendStatus(&f)
	c.reply.Release()
	c.method.counters.End(uint32(f.Code), took)
	if c.stream == nil {
		c.session.reader.Finished(c.asRequest(), took)
	}
	if o := &c.session.server.observers; o.any() {
		if !c.headerSent && f.Flags.Has(envelope.Header) {
			c.observeHeader(ctx)
		}
		o.tell(ctx, &stats.OutTrailer{Trailer: c.trailer.Copy()})
	}
}

// sendStatus sends f or, if that is too large, a status that says so. Any other failure is the Conn's end.
func (c *serverCall) sendStatus(f *frame) {
	x := c.session
	err := c.transmit(x.ctx, f)
	if errors.Is(err, messenger.ErrTooLarge) || errors.Is(err, envelope.ErrTooHeavy) {
		*f = frame{Envelope: envelope.Envelope{Call: c.id, Flags: envelope.End}}
		f.SetStatus(status.Convert(sendStatus(x.ctx, err)))
		_ = c.transmit(x.ctx, f)
	}
}

// transmit sends f, and counts its payload against the peer while it waits.
func (c *serverCall) transmit(ctx context.Context, f *frame) error {
	x := c.session
	if size := f.payload.Len(); size > callCost {
		x.quota.hold(size)
		defer x.quota.hold(-size)
	}
	if c.stream != nil {
		return c.stream.send(ctx, f)
	}
	return x.server.wire.reply(ctx, x.conn, c.tid, f)
}
