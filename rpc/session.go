package rpc

import (
	"context"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// When a client cancels because its deadline passed, and the handler's own deadline is at
// most deadlineSkew away, the cancellation is ignored. The handler then sees
// DeadlineExceeded and not Canceled.
const deadlineSkew = 250 * time.Millisecond

// A session is a Server's end of one Conn. It processes the Conn's messages one at a time,
// and blocks only when sending a refusal to a peer that does not read.
type session struct {
	server *Server
	conn   *messenger.Conn
	reader inline.Conn
	peer   *peer.Peer
	ctx    context.Context // the values that all its calls have; it never ends
	quota  quota
	inline atomic.Pointer[serverCall] // the latest call run on the reader's goroutine, until its handler returns

	// The latest cancellations for calls that were not open. A cancellation can overtake
	// its own request if that is large.
	cancelled     [64]uint64
	cancellations uint

	mu    sync.Mutex
	calls map[uint64]*serverCall // until their status is decided; most inline calls end without being added
}

// handle is the Messenger's Handler.
func (s *Server) handle(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	var e envelope.Envelope
	weight, err := parse(m, &e)
	x, greeted := s.sessions.Load(c)
	switch {
	case greeted:
		x.(*session).handle(m, &e, weight, err)
	case err == nil && e.Flags == envelope.Hello && m.IsCall():
		s.welcome(ctx, c, m.TID)
	default:
		s.warnings.Warn(s.log, "stranger", "a peer that is not an rpc client sent a message", "peer", c.Peer().Addr, "type", m.Type)
		s.refuse(ctx, c, m, &e, status.Error(codes.Internal, "rpc: this is an rpc server, and the peer has not said that it is an rpc client"))
	}
}

func (s *Server) welcome(ctx context.Context, c *messenger.Conn, tid uint64) {
	security := s.options.Messenger.Security
	x := &session{server: s, conn: c, reader: inline.ConnOf(ctx), calls: map[uint64]*serverCall{}}
	x.quota.limits, x.quota.all = &s.options, &s.usage
	x.peer = newPeer(c, x.reader.LocalAddr(), securityLevel(&s.options.Messenger, security.ListenAuth, security.ListenModes))
	x.ctx = metadata.NewIncomingContext(peer.NewContext(context.WithoutCancel(ctx), x.peer), metadata.MD{})
	x.ctx = s.observers.watchConn(x.ctx, c, x.peer)
	s.sessions.Store(c, x)
	x.reader.SetHolder(x)

	f := frame{Envelope: envelope.Envelope{Flags: envelope.Welcome, Limit: s.options.MaxRecvMsgSize}}
	if s.draining.Load() { // after the Store, so that Shutdown or we will tell it
		f.Flags |= envelope.GoAway
	}
	_ = s.wire.reply(ctx, c, tid, &f) // it fails only with the Conn
}

func (s *Server) connEnded(c *messenger.Conn) {
	if x, ok := s.sessions.LoadAndDelete(c); ok {
		x.(*session).cancelAll()
	}
}

var errShuttingDown = status.Error(codes.Unavailable, "rpc: the server is shutting down")

// refuse ends the call that m begins, without running it.
func (s *Server) refuse(ctx context.Context, c *messenger.Conn, m *messenger.Message, e *envelope.Envelope, why error) {
	f := frame{Envelope: envelope.Envelope{Call: e.Call, Flags: envelope.End}}
	if f.SetStatus(status.Convert(why)); why == errShuttingDown { //nolint:errorlint // it is never wrapped
		f.Flags |= envelope.GoAway
	}
	// These fail only with the Conn.
	if m.IsCall() {
		_ = s.wire.reply(ctx, c, m.TID, &f)
	} else if e.Call != 0 {
		_ = s.wire.send(ctx, c, &f)
	}
}

func (x *session) goAway() {
	_ = x.server.wire.send(x.ctx, x.conn, &frame{Envelope: envelope.Envelope{Flags: envelope.GoAway}}) // it fails only with the Conn
}

func (x *session) cancelAll() {
	x.listInline()
	x.mu.Lock()
	calls := slices.Collect(maps.Values(x.calls))
	x.mu.Unlock()
	for _, c := range calls {
		c.cancel()
	}
}

// Held implements [inline.Holder]. It leaves out streams, which may rightly last for ever.
func (x *session) Held() (held []inline.Request) {
	unlisted := x.inline.Load()
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, c := range x.calls {
		if c.stream == nil && c != unlisted {
			held = append(held, c.asRequest())
		}
	}
	if unlisted != nil {
		held = append(held, unlisted.asRequest())
	}
	return held
}

// list lets later messages find c, unless it has ended.
func (x *session) list(c *serverCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.calls[c.id], c.listed = c, true
	}
}

// listInline lists the inline call, if another goroutine has taken over reading while it
// runs. It also updates the method's pace, so a method that has begun to block stops
// running inline before this call returns.
func (x *session) listInline() {
	if c := x.inline.Load(); c != nil {
		c.method.pace.observe(time.Since(c.arrived))
		x.list(c)
		x.inline.CompareAndSwap(c, nil)
	}
}

func (x *session) find(id uint64) *serverCall {
	x.listInline()
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.calls[id]
}

func (x *session) forget(c *serverCall) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.calls, c.id)
}

// handle acts on a message. garbled is the error from parsing its envelope, if any.
func (x *session) handle(m *messenger.Message, e *envelope.Envelope, weight int, garbled error) {
	s, c := x.server, x.find(e.Call)
	if garbled != nil {
		s.warnings.Warn(s.log, "garbled", "an rpc client sent a garbled message", "peer", x.conn.Peer().Addr, "error", garbled)
	}
	switch begins := m.IsCall() || e.Flags.Has(envelope.Open); {
	case garbled != nil && (begins || c == nil):
		s.refuse(x.ctx, x.conn, m, e, garbled)
	case garbled != nil:
		c.end(garbled)
	case begins && (c != nil || e.Call == 0 || !e.Flags.Has(envelope.Open)):
		s.refuse(x.ctx, x.conn, m, e, status.Errorf(codes.Internal, "rpc: a garbled envelope: it does not open a new call"))
	case begins:
		x.begin(m, e, weight)
	case e.Flags.Has(envelope.Cancel):
		x.cancel(c, e)
	case c != nil && c.stream != nil:
		x.deliver(c, m, e)
	}
}

// begin runs or refuses a new call.
func (x *session) begin(m *messenger.Message, e *envelope.Envelope, weight int) {
	s := x.server
	offered := s.catalog.Load()
	method := offered.methods[e.Method]
	counters := s.unknown
	if method != nil {
		counters = method.counters
	}
	counters.Begin()

	var c *serverCall
	var err error
	if method == nil {
		err = offered.unknown(e.Method)
	} else {
		c, err = x.open(method, m, e, weight)
	}
	if err != nil {
		counters.End(uint32(status.Code(err)), time.Since(m.Arrived()))
		s.refuse(x.ctx, x.conn, m, e, err)
		return
	}
	if c.stream == nil && !isLow(m) && method.pace.quick() {
		x.inline.Store(c)
		x.reader.Then(c)
		return
	}
	if x.list(c); c.stream != nil {
		x.deliver(c, m, e)
	}
	s.runners.run(c)
}

// open returns a call that is ready to run.
func (x *session) open(method *method, m *messenger.Message, e *envelope.Envelope, weight int) (*serverCall, error) {
	s := x.server
	if s.refusing.Load() {
		return nil, errShuttingDown
	}
	if isLow(m) && x.wasCancelled(e.Call) {
		return nil, status.Error(codes.Canceled, context.Canceled.Error())
	}
	codec, err := s.codecFor(e)
	if err != nil {
		return nil, err
	}
	held := callCost + weight
	if m.IsCall() {
		held += min(m.Data.Len(), s.options.MaxRecvMsgSize)
	}
	if err := x.quota.admit(held); err != nil {
		return nil, err
	}
	c := &serverCall{session: x, method: method, id: e.Call, codec: codec, incoming: e.Metadata, arrived: m.Arrived(), timeout: e.Timeout, held: held}
	if c.ctx = (*lazyContext)(c); m.IsCall() {
		if c.tid, c.hasRequest = m.TID, e.Flags.Has(envelope.Message); c.hasRequest {
			c.request = s.wire.take(m, e, s.options.MaxRecvMsgSize, method.unary())
		}
	} else {
		c.stream = new(stream)
		c.stream.init(&s.wire, x.conn, e.Call)
	}
	return c, nil
}

func (s *Server) codecFor(e *envelope.Envelope) (*payload.Codec, error) {
	if e.Codec == "" && e.Compressor == "" {
		return s.wire.proto, nil
	}
	// As in gRPC, an unknown name means protobuf: the client may have forced a codec that speaks it.
	codec := &payload.Codec{Marshaler: payload.Registered(e.Codec)}
	if codec.Marshaler == nil {
		codec.Marshaler = s.wire.proto.Marshaler
	}
	if e.Compressor == "" {
		return codec, nil
	}
	if codec.Compressor = encoding.GetCompressor(e.Compressor); codec.Compressor == nil {
		return nil, status.Errorf(codes.Unimplemented, "rpc: the compressor %.64q is not registered at the server; import its package there", e.Compressor)
	}
	return codec, nil
}

// deliver passes a message from the client to its stream.
func (x *session) deliver(c *serverCall, m *messenger.Message, e *envelope.Envelope) {
	var cost int
	if e.Flags.Has(envelope.Message) {
		if err := x.quota.checkBytes(); err != nil {
			c.end(err)
			return
		}
		cost = queuedCost(m.Data.Len())
		x.quota.hold(cost)
	}
	if err := c.stream.deliver(m, e, x.server.options.MaxRecvMsgSize); err != nil {
		x.quota.hold(-cost)
		c.end(err)
	} else if e.Flags.Has(envelope.End) {
		c.stream.in.Close(io.EOF)
	}
}

// cancel ends the context of c, which is nil if the call is not open.
func (x *session) cancel(c *serverCall, e *envelope.Envelope) {
	if c == nil {
		x.cancelled[x.cancellations%uint(len(x.cancelled))] = e.Call
		x.cancellations++
		return
	}
	if c.timeout == 0 || e.Code != codes.DeadlineExceeded || c.timeout-time.Since(c.arrived) > deadlineSkew {
		c.cancel()
	}
}

func (x *session) wasCancelled(id uint64) bool { return slices.Contains(x.cancelled[:], id) }
