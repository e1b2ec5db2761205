package rpc_test

import (
	"cmp"
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/window"
	"github.com/asyncmsgr/msgr/stack"
)

// A rawClient is a bare Messenger that has greeted a Server, and says whatever a test wants.
type rawClient struct {
	*world
	conn   *messenger.Conn
	socket *deafSocket
	ends   chan error // the statuses of its streams
}

// A deafSocket can stop reading, until it is closed.
type deafSocket struct {
	net.Conn
	deaf    atomic.Bool
	closing sync.Once
	closed  chan struct{}
}

func (s *deafSocket) deafen() { s.deaf.Store(true) }

func (s *deafSocket) Read(p []byte) (int, error) {
	if s.deaf.Load() {
		<-s.closed
	}
	return s.Conn.Read(p)
}

func (s *deafSocket) Close() error {
	s.closing.Do(func() { close(s.closed) })
	return s.Conn.Close()
}

type deafStack struct {
	stack.Stack
	socket *deafSocket
}

func (s deafStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s.socket.Conn = must(s.Stack.Dial(ctx, addr))
	return stack.Adapt(s.socket, "deaf", nil), nil
}

func (w *world) bareMessenger(st stack.Stack, handler messenger.Handler) *messenger.Messenger {
	m := must(messenger.New(messenger.Options{Stack: st, Handler: handler, Logger: new(record).logger()}))
	w.Cleanup(func() { m.Close() })
	return m
}

func (w *world) rawClient(s *server) *rawClient {
	r := w.stranger(s)
	w.check(r.call(encoded(envelope.Envelope{Flags: envelope.Hello}), nil))
	return r
}

// stranger is rawClient without the greeting.
func (w *world) stranger(s *server) *rawClient {
	r := &rawClient{world: w, socket: &deafSocket{closed: make(chan struct{})}, ends: make(chan error, 100)}
	st, _ := w.newHost()
	r.conn = must(w.bareMessenger(deafStack{st, r.socket}, func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		var e envelope.Envelope
		if must(e.Parse(m.Middle)); e.Flags.Has(envelope.End) {
			r.ends <- e.Err()
		}
	}).Dial(w.ctx(), s.addr))
	return r
}

func encoded(e envelope.Envelope) []byte { return must(e.Append(nil)) }

func rawMessage(middle, data []byte) *messenger.Message {
	return &messenger.Message{Type: envelope.MessageType, Priority: 1, Middle: middle, Data: stack.Buffers{stack.Borrow(data)}}
}

func (r *rawClient) call(middle, data []byte) error { return r.callWith(rawMessage(middle, data)) }

func (r *rawClient) callWith(m *messenger.Message) error {
	reply, err := r.conn.Call(r.Context(), m)
	if err != nil {
		return err
	}
	defer reply.Release()
	var e envelope.Envelope
	must(e.Parse(reply.Middle))
	return e.Err()
}

func (r *rawClient) send(middle, data []byte) {
	r.check(r.conn.Send(r.ctx(), rawMessage(middle, data)))
}

const (
	unaryMethod  = "/grpc.testing.TestService/UnaryCall"
	duplexMethod = "/grpc.testing.TestService/FullDuplexCall"
	wholeRequest = envelope.Open | envelope.Message | envelope.End
)

func unaryOpening(id uint64) []byte {
	return encoded(envelope.Envelope{Call: id, Flags: wholeRequest, Method: unaryMethod})
}

func TestBadCallsGetTheStatusThatGRPCGives(t *testing.T) {
	service := stub{unary: func(ctx context.Context, r *request) (*response, error) {
		if r.FillUsername {
			return &response{}, grpc.SetTrailer(ctx, metadata.MD{"key": {"a\nb"}})
		}
		return &response{Payload: &pb.Payload{Body: make([]byte, r.ResponseSize)}}, nil
	}}
	garbage, force := &mem.BufferSlice{mem.SliceBuffer{0xff}}, grpc.ForceCodecV2(keepingCodec{"proto"})
	simulate(t, func(w *world) {
		s := w.serve(service, rpc.ServerOptions{MaxSendMsgSize: 6 << 20})
		c := w.dial(s.addr, rpc.ClientOptions{})
		oracle := w.pairOnGRPC(func(s *grpc.Server) { pb.RegisterTestServiceServer(s, service) }, []grpc.ServerOption{grpc.MaxSendMsgSize(6 << 20)})
		bystander := must(c.FullDuplexCall(w.ctx()))
		for name, tt := range map[string]struct {
			method  string
			request any
			option  grpc.CallOption
			md      metadata.MD
		}{
			"unknown service":        {method: "/no.Such/Method"},
			"unknown method":         {method: "/grpc.testing.TestService/NoSuch"},
			"malformed method":       {method: "/nonsense"},
			"request over the limit": {request: &request{Payload: body(5 << 20)}},
			"request over our limit": {request: &request{Payload: body(100)}, option: grpc.MaxCallSendMsgSize(99)},
			"reply over the limit":   {request: &request{ResponseSize: 5 << 20}},
			"reply over its limit":   {request: &request{ResponseSize: 7 << 20}, option: grpc.MaxCallRecvMsgSize(8 << 20)},
			"not a message":          {request: "text"},
			"not protobuf":           {request: garbage, option: force},
			"bad key":                {md: metadata.MD{"a key": {"v"}}},
			"bad value":              {md: metadata.MD{"key": {"é"}}},
			"bad trailer":            {request: &request{FillUsername: true}},
		} {
			invoke := func(conn grpc.ClientConnInterface) error {
				return conn.Invoke(metadata.NewOutgoingContext(w.ctx(), tt.md), cmp.Or(tt.method, unaryMethod), tt.request, new(response),
					cmp.Or(tt.option, grpc.StaticMethod()))
			}
			got, want := status.Convert(invoke(c.Client)), status.Convert(invoke(oracle))
			if got.Code() != want.Code() || want.Code() == codes.OK || want.Code() == codes.Unimplemented && got.Message() != want.Message() {
				t.Errorf("%s: got %v, and gRPC gives %v", name, got, want)
			}
			w.check(roundTrip(bystander, text(name)))
		}
		if sent := w.network.Sent(c.ip, s.ip); sent > 1<<20 {
			t.Errorf("the client sent %d bytes; a request that the server would refuse should stay", sent)
		}
	})
}

func TestWhatTheMessengerCannotCarryFailsAlone(t *testing.T) {
	small := messenger.Options{Policy: func(messenger.Peer) messenger.Policy { return messenger.Policy{MaxMessage: 64 << 10} }}
	service := stub{
		unary: func(ctx context.Context, r *request) (*response, error) {
			return &response{Payload: body(int(r.ResponseSize))}, nil
		},
		duplex: func(stream duplexServer) error {
			return stream.Send(&streamOut{Payload: body(len(must(stream.Recv()).Payload.Body) * 1000)})
		},
	}
	for _, o := range [][2]messenger.Options{{small, {}}, {{}, small}} {
		simulate(t, func(w *world) {
			c := w.dial(w.serve(service, rpc.ServerOptions{Messenger: o[0]}).addr, rpc.ClientOptions{Messenger: o[1]})
			w.wantCode(c.call(w.ctx(), body(100<<10)), codes.ResourceExhausted, "MaxMessage")
			_, err := c.UnaryCall(w.ctx(), &request{ResponseSize: 100 << 10})
			w.wantCode(err, codes.ResourceExhausted, "MaxMessage")
			w.wantCode(roundTrip(must(c.FullDuplexCall(w.ctx())), body(100)), codes.ResourceExhausted, "MaxMessage")
			w.check(c.ping(w.ctx()))
		})
	}
}

func TestMetadataOverTheLimitFailsAlone(t *testing.T) {
	simulate(t, func(w *world) {
		huge := metadata.Pairs("key", strings.Repeat("x", envelope.Largest))
		c := w.pair(stub{
			unary: func(ctx context.Context, _ *request) (*response, error) {
				return &response{}, grpc.SetTrailer(ctx, huge)
			},
			duplex: func(stream duplexServer) error { return stream.SendHeader(huge) },
		})
		w.wantCode(c.ping(metadata.NewOutgoingContext(w.ctx(), huge)), codes.Internal, "1 MiB")
		w.wantCode(c.call(w.ctx(), nil), codes.Internal, "1 MiB")
		w.wantCode(roundTrip(must(c.FullDuplexCall(w.ctx())), nil), codes.Internal, "1 MiB")
		w.check(c.ping(w.ctx()))
	})
}

func TestAGarbledMessageHarmsNoOtherCall(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{duplex: func(stream duplexServer) error { <-stream.Context().Done(); return nil }}, rpc.ServerOptions{})
		r := w.rawClient(s)
		open := func(id uint64) {
			r.send(encoded(envelope.Envelope{Call: id, Flags: envelope.Open, Method: duplexMethod}), nil)
		}
		open(1)
		for name, tt := range map[string]struct {
			middle, data []byte
			code         codes.Code
		}{
			"empty":              {nil, nil, codes.Internal},
			"cut short":          {unaryOpening(2)[:9], nil, codes.Internal},
			"an id in use":       {unaryOpening(1), nil, codes.Internal},
			"a second hello":     {encoded(envelope.Envelope{Flags: envelope.Hello}), nil, codes.Internal},
			"no message":         {encoded(envelope.Envelope{Call: 2, Flags: envelope.Open, Method: unaryMethod}), nil, codes.Internal},
			"a size that lies":   {encoded(envelope.Envelope{Call: 2, Flags: wholeRequest, Method: unaryMethod, Size: 9}), []byte("short"), codes.Internal},
			"unknown compressor": {encoded(envelope.Envelope{Call: 2, Flags: wholeRequest, Method: unaryMethod, Compressor: "x"}), nil, codes.Unimplemented},
			"over the limit":     {unaryOpening(2), make([]byte, 5<<20), codes.ResourceExhausted},
			"a future field":     {append(unaryOpening(2), 0xf8, 0x07, 1), nil, codes.OK},
		} {
			if err := r.call(tt.middle, tt.data); status.Code(err) != tt.code {
				t.Errorf("%s: got %v, want %v", name, err, tt.code)
			}
		}

		step := func(id uint64, flags envelope.Flags) []byte {
			return encoded(envelope.Envelope{Call: id, Flags: flags})
		}
		open(3)
		r.send(append(step(3, envelope.Message), 0xff), nil)
		w.wantCode(<-r.ends, codes.Internal, "garbled")
		open(4)
		r.send(step(4, envelope.End), nil)
		r.send(step(4, envelope.Message), nil)
		w.wantCode(<-r.ends, codes.Internal, "after the end")
		open(5)
		r.send(step(5, envelope.Message), make([]byte, window.First))
		r.send(step(5, envelope.Message), nil)
		w.wantCode(<-r.ends, codes.Internal, "without credit")

		if settle(); len(r.ends) > 0 || s.count("rpc::Server-"+duplexMethod[1:], "open_calls") != 1 {
			t.Error("the first stream has ended")
		}
		if got := strings.Count(s.logged(), "garbled message"); got != 1 {
			t.Errorf("got %d lines in the log, want 1:\n%s", got, s.logged())
		}
	})
}

func TestDataThatNoHandlerReadsIsFreed(t *testing.T) {
	w := onShm(t)
	r, data := w.rawClient(w.serve(stub{}, rpc.ServerOptions{})), randomBytes(64<<10)
	for _, e := range []envelope.Envelope{
		{Call: 1, Flags: envelope.Open, Method: unaryMethod},
		{Call: 2, Flags: wholeRequest, Method: "/grpc.testing.TestService/StreamingInputCall"},
		{Call: 3, Flags: wholeRequest, Method: unaryMethod, Size: len(data)},
	} {
		if r.call(encoded(e), data) == nil {
			t.Errorf("call %d has succeeded", e.Call)
		}
	}
	r.conn.Close()
	testenv.Eventually(t, "the chunks to come back", func() bool { return w.lentChunks() == 0 })
}

func TestAClientThatIsNotRPCHarmsNoCall(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{}, rpc.ServerOptions{})
		bystander := must(w.dial(s.addr, rpc.ClientOptions{}).FullDuplexCall(w.ctx()))
		r := w.stranger(s)
		w.check(r.conn.Send(w.ctx(), &messenger.Message{Front: []byte("hello")}))
		w.wantCode(r.callWith(&messenger.Message{Front: []byte("hello")}), codes.Internal, "rpc server")
		w.wantCode(r.call(unaryOpening(1), nil), codes.Internal, "rpc server")

		st, _ := w.newHost()
		cc := must(grpc.NewClient("passthrough:///"+s.addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return st.Dial(ctx, addr) })))
		defer cc.Close()
		w.wantCode(cc.Invoke(w.ctx(), unaryMethod, nil, nil), codes.Unavailable)
		w.check(roundTrip(bystander, text("still here")))
	})
}

func (w *world) bareServer(handler messenger.Handler) string {
	st, ip := w.newHost()
	return must(w.bareMessenger(st, handler).Listen(w.ctx(), ip+":0")).String()
}

func TestAServerThatIsNotRPCIsUnavailable(t *testing.T) {
	simulate(t, func(w *world) {
		echoes := w.bareServer(func(ctx context.Context, c *messenger.Conn, m *messenger.Message) { _ = c.Reply(ctx, m.TID, m) })
		realGRPC := strings.TrimPrefix(w.pairOnGRPC(func(*grpc.Server) {}, nil).Target(), "passthrough:///")
		for addr, want := range map[string]string{echoes: "no rpc server", w.bareServer(nil): "no rpc server", realGRPC: ""} {
			c := w.dial(addr, rpc.ClientOptions{})
			w.wantCode(c.ping(w.ctx()), codes.Unavailable, want, addr)
		}
	})
}

func (w *world) answering(middle, data []byte) *client {
	return w.dial(w.bareServer(answer(middle, data, new(atomic.Int64))), rpc.ClientOptions{})
}

// answer welcomes a client, and then meets each of its calls with one message.
func answer(middle, data []byte, calls *atomic.Int64) messenger.Handler {
	return func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		var e envelope.Envelope
		switch must(e.Parse(m.Middle)); {
		case e.Flags.Has(envelope.Hello):
			_ = c.Reply(ctx, m.TID, rawMessage(encoded(envelope.Envelope{Flags: envelope.Welcome, Limit: 1 << 20}), nil))
		case e.Flags.Has(envelope.Open):
			calls.Add(1)
			_ = c.Reply(ctx, m.TID, rawMessage(append(encoded(envelope.Envelope{Call: e.Call}), middle...), data))
		}
	}
}

func TestAGarbledReplyIsInternal(t *testing.T) {
	for name, middle := range map[string][]byte{
		"cut short":        {0xff},
		"a size that lies": encoded(envelope.Envelope{Flags: envelope.Message | envelope.End, Size: 9}),
		"bad details":      encoded(envelope.Envelope{Flags: envelope.End, Code: codes.NotFound, Details: []byte{0xff}}),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				c := w.answering(middle, nil)
				w.wantCode(c.ping(w.ctx()), codes.Internal, "garbled")
				w.wantCode(roundTrip(must(c.FullDuplexCall(w.ctx())), nil), codes.Internal, "garbled")
			})
		})
	}
}

func addEnvelopes(f *testing.F) {
	data := must(proto.Marshal(&request{Payload: text("hello")}))
	for _, e := range []envelope.Envelope{
		{Call: 1, Flags: wholeRequest, Method: unaryMethod, Size: len(data), Timeout: time.Second, Metadata: metadata.Pairs("k", "v")},
		{Call: 2, Flags: envelope.Open | envelope.Message, Method: duplexMethod, Size: 2, Compressor: "gzip", Codec: "json"},
		{Call: 1, Flags: envelope.Message | envelope.Header, Withheld: 1 << 30, Read: 1 << 60, Window: 1 << 60},
		{Call: 1, Flags: envelope.Cancel, Code: codes.DeadlineExceeded},
		{Flags: envelope.Message | envelope.End | envelope.GoAway, Code: codes.Unavailable, Text: "\xff", Trailer: metadata.Pairs("k", "v")},
	} {
		f.Add(encoded(e), data)
	}
}

// Whatever a client sends, a Server answers its Calls, serves on, and frees all in the end.
func FuzzServer(f *testing.F) {
	addEnvelopes(f)
	f.Fuzz(func(t *testing.T, middle, data []byte) {
		simulate(t, func(w *world) {
			s := w.serve(stub{}, rpc.ServerOptions{})
			r := w.rawClient(s)
			r.send(encoded(envelope.Envelope{Call: 1, Flags: envelope.Open, Method: duplexMethod}), nil)
			r.send(middle, data)
			r.send(middle, data)
			if _, isStatus := status.FromError(r.call(middle, data)); !isStatus {
				t.Error("the Call was not answered")
			}
			w.check(w.dial(s.addr, rpc.ClientOptions{}).ping(w.ctx()))
			if strings.Contains(s.logged(), "panicked") {
				t.Error(s.logged())
			}
		})
	})
}

// Whatever a server answers, a Client's calls end with a status.
func FuzzClient(f *testing.F) {
	addEnvelopes(f)
	f.Fuzz(func(t *testing.T, middle, data []byte) {
		simulate(t, func(w *world) {
			c := w.answering(middle, data)
			_, isStatus := status.FromError(c.ping(w.within(time.Second)))
			stream, err := c.FullDuplexCall(w.within(time.Second))
			for err == nil {
				_, err = stream.Recv()
			}
			if _, streamIsStatus := status.FromError(ignoreEOF(err)); !isStatus || !streamIsStatus {
				t.Errorf("an error is no status; the stream's is %v", err)
			}
		})
	})
}
