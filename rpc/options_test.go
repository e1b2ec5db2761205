package rpc_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/experimental"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
)

type jsonCodec struct{}

func (jsonCodec) Name() string                    { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)   { return protojson.Marshal(v.(proto.Message)) }
func (jsonCodec) Unmarshal(b []byte, v any) error { return protojson.Unmarshal(b, v.(proto.Message)) }

// A keepingCodec takes encoded messages, and keeps the memory that it is given.
type keepingCodec struct{ name string }

func (c keepingCodec) Name() string                         { return c.name }
func (keepingCodec) Marshal(v any) (mem.BufferSlice, error) { return *v.(*mem.BufferSlice), nil }
func (keepingCodec) Unmarshal(data mem.BufferSlice, v any) error {
	data.Ref()
	*v.(*mem.BufferSlice) = data
	return nil
}

func init() { encoding.RegisterCodec(jsonCodec{}) }

func TestCodecs(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.pair(stub{})
		for _, option := range []grpc.CallOption{grpc.CallContentSubtype("JSON"), grpc.ForceCodec(jsonCodec{})} {
			if got := must(c.UnaryCall(w.ctx(), &request{Payload: text("hello")}, option)); string(got.Payload.Body) != "hello" {
				t.Errorf("%T: got %v, want hello", option, got)
			}
			w.check(roundTrip(must(c.FullDuplexCall(w.ctx(), option)), text("hello")))
		}

		// The server decodes by the codec's name, and as protobuf if it knows no such name.
		var kept [3]mem.BufferSlice
		for i, name := range []string{"json", "unregistered", "unregistered"} {
			encoded := must(proto.Marshal(&request{Payload: body(1000 + i)}))
			if name == "json" {
				encoded = must(protojson.Marshal(&request{Payload: text("hi")}))
			}
			w.check(c.Invoke(w.ctx(), "/grpc.testing.TestService/UnaryCall",
				&mem.BufferSlice{mem.SliceBuffer(encoded[:3]), mem.SliceBuffer(encoded[3:])}, &kept[i], grpc.ForceCodecV2(keepingCodec{name})))
		}
		var first, second response
		w.check(protojson.Unmarshal(kept[0].Materialize(), &first))
		w.check(proto.Unmarshal(kept[1].Materialize(), &second))
		if string(first.Payload.Body) != "hi" || !proto.Equal(second.Payload, body(1001)) {
			t.Error("a reply that the codec kept has changed")
		}
	})
}

func TestCompression(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{CallOptions: []grpc.CallOption{grpc.UseCompressor(gzip.Name)}})
		zeros := &pb.Payload{Body: make([]byte, 1<<20)}
		if got := must(c.UnaryCall(w.ctx(), &request{Payload: zeros})); !proto.Equal(got.Payload, zeros) {
			t.Error("the reply differs")
		}
		stream := must(c.FullDuplexCall(w.ctx()))
		w.check(roundTrip(stream, zeros))
		w.check(roundTrip(stream, nil))
		if up, down := w.network.Sent(c.ip, s.ip), w.network.Sent(s.ip, c.ip); max(up, down) > 64<<10 {
			t.Errorf("2 MiB of zeros took %d bytes up and %d down", up, down)
		}
		w.wantCode(c.call(w.ctx(), &pb.Payload{Body: make([]byte, 5<<20)}), codes.ResourceExhausted, "after decompression")
	})
}

type token struct {
	secure bool
	err    error
}

func (t token) RequireTransportSecurity() bool { return t.secure }

func (t token) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	secure := credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity) == nil
	return map[string]string{"Authorization": fmt.Sprint(uri[0], " ", secure)}, t.err
}

func TestPerRPCCredentials(t *testing.T) {
	simulate(t, func(w *world) {
		service := stub{unary: func(ctx context.Context, _ *request) (*response, error) {
			return &response{Username: strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ",")}, nil
		}}
		plain := w.pair(service)
		w.check(plain.call(w.ctx(), nil, grpc.PerRPCCredentials(token{})))
		w.wantCode(plain.call(w.ctx(), nil, grpc.PerRPCCredentials(token{secure: true})), codes.Unauthenticated, "keyring")
		w.wantCode(plain.call(w.ctx(), nil, grpc.PerRPCCredentials(token{err: status.Error(codes.PermissionDenied, "")})), codes.PermissionDenied)

		o := messenger.Options{Security: messenger.Security{Keyring: new(cephx.Keyring)}}
		w.check(o.Security.Keyring.Generate("client.admin", cephx.AES))
		s := w.serve(service, rpc.ServerOptions{Messenger: o})
		got := must(w.dial(s.addr, rpc.ClientOptions{Messenger: o}).UnaryCall(w.ctx(), &request{}, grpc.PerRPCCredentials(token{secure: true})))
		if want := "https://" + s.addr + "/grpc.testing.TestService true"; got.Username != want {
			t.Errorf("got %q, want %q", got.Username, want)
		}
	})
}

type (
	forAnInterceptor struct{ grpc.EmptyCallOption }
	disguised        struct{ grpc.CallOption }
)

func TestACallOptionThatCannotBeHonouredIsAnError(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.pair(stub{})
		for want, option := range map[string]grpc.CallOption{
			"AuthorityOverrideCallOption": grpc.CallAuthority("other"),
			"acceptCompressors":           experimental.AcceptCompressors(gzip.Name),
			"disguised":                   disguised{grpc.WaitForReady(true)},
			`"zstd"`:                      grpc.UseCompressor("zstd"),
			`"xml"`:                       grpc.CallContentSubtype("xml"),
		} {
			w.wantCode(c.ping(w.ctx(), option), codes.Internal, want)
			_, err := c.FullDuplexCall(w.ctx(), option)
			w.wantCode(err, codes.Internal, want)
			_, err = rpc.NewClient("127.0.0.1:1", rpc.ClientOptions{CallOptions: []grpc.CallOption{option}})
			w.wantCode(err, codes.Internal, want)
		}
		w.wantCode(c.Invoke(w.ctx(), "/grpc.testing.TestService/EmptyCall", new(grpc.PreparedMsg), nil), codes.Internal, "PreparedMsg")
		w.check(c.ping(w.ctx(), forAnInterceptor{}, &forAnInterceptor{}, grpc.EmptyCallOption{}, grpc.UseCompressor(encoding.Identity)))
	})
}

func TestBadOptionsAreRefused(t *testing.T) {
	withHandler := messenger.Options{Handler: func(context.Context, *messenger.Conn, *messenger.Message) {}}
	server := func(o rpc.ServerOptions) error { _, err := rpc.NewServer(o); return err }
	client := func(target string, o rpc.ClientOptions) error { _, err := rpc.NewClient(target, o); return err }
	for want, err := range map[string]error{
		"MaxCalls is -1":   server(rpc.ServerOptions{MaxCalls: -1}),
		"Handler is set":   server(rpc.ServerOptions{Messenger: withHandler}),
		"second Messenger": client("a:1", rpc.ClientOptions{Messenger: withHandler}),
		"is empty":         client("a:1,", rpc.ClientOptions{}),
		"missing port":     client("a", rpc.ClientOptions{}),
		"1 to 65535":       client("a:70000", rpc.ClientOptions{}),
		"no scheme":        client("dns:///a:1", rpc.ClientOptions{}),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// A journal is a list of events, and a stats.Handler that adds to it.
type journal struct {
	mu     sync.Mutex
	events []string
}

func (j *journal) add(event ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, strings.TrimSpace(fmt.Sprintln(event...)))
}

func (j *journal) take() (events []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	events, j.events = j.events, nil
	return events
}

func TestInterceptorsRunInOrder(t *testing.T) {
	simulate(t, func(w *world) {
		var j journal
		var so rpc.ServerOptions
		var co rpc.ClientOptions
		for i := range 3 {
			so.UnaryInterceptors = append(so.UnaryInterceptors, func(ctx context.Context, r any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				j.add("server", i, info.FullMethod)
				return next(ctx, r)
			})
			so.StreamInterceptors = append(so.StreamInterceptors, func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				j.add("server", i, info.FullMethod, info.IsClientStream && info.IsServerStream)
				return next(service, stream)
			})
			co.UnaryInterceptors = append(co.UnaryInterceptors, func(ctx context.Context, method string, r, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				j.add("client", i, cc.Target())
				return next(ctx, method, r, reply, cc, opts...)
			})
			co.StreamInterceptors = append(co.StreamInterceptors, func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				j.add("client", i, cc.Target())
				return next(ctx, desc, cc, method, opts...)
			})
		}
		target := w.serve(stub{}, so).addr + "," + w.serve(stub{}, so).addr
		c := w.dial(target, co)
		w.check(c.ping(w.ctx()))
		w.check(roundTrip(must(c.FullDuplexCall(w.ctx())), nil))
		var want []string
		for _, method := range []string{"EmptyCall", "FullDuplexCall true"} {
			for _, side := range [][2]string{{"client", target}, {"server", "/grpc.testing.TestService/" + method}} {
				for i := range 3 {
					want = append(want, fmt.Sprint(side[0], " ", i, " ", side[1]))
				}
			}
		}
		if got := j.take(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

type tagKey struct{}

func (j *journal) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (j *journal) HandleConn(_ context.Context, s stats.ConnStats) {
	j.add(fmt.Sprintf("%T", s), s.IsClient())
}

func (j *journal) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, tagKey{}, *info)
}

func (j *journal) HandleRPC(ctx context.Context, s stats.RPCStats) {
	var details []any
	switch s := s.(type) {
	case *stats.DelayedPickComplete:
		return // it depends on how soon the connection is up
	case *stats.Begin:
		details = []any{s.FailFast, s.IsClientStream, s.IsServerStream}
	case *stats.InHeader:
		details = []any{s.FullMethod, describeMD(s.Header), s.Compression}
	case *stats.OutHeader:
		details = []any{s.FullMethod, describeMD(s.Header), s.Compression}
	case *stats.InPayload:
		details = []any{s.Length, s.CompressedLength, fmt.Sprintf("%T", s.Payload)}
	case *stats.OutPayload:
		details = []any{s.Length, s.CompressedLength, fmt.Sprintf("%T", s.Payload)}
	case *stats.InTrailer:
		details = []any{describeMD(s.Trailer)}
	case *stats.OutTrailer:
		details = []any{describeMD(s.Trailer)}
	case *stats.End:
		details = []any{s.Error}
	}
	tag, _ := ctx.Value(tagKey{}).(stats.RPCTagInfo)
	j.add(fmt.Sprintf("%T", s), s.IsClient(), tag.FullMethodName, details)
}

func TestStatsHandlersSeeWhatGRPCShowsThem(t *testing.T) {
	service := stub{unary: func(ctx context.Context, r *request) (*response, error) {
		if ctx.Value(tagKey{}) == nil {
			t.Error("the handler's context lacks the tag")
		}
		if grpc.SetHeader(ctx, metadata.Pairs("x-h", "1")) != nil || grpc.SetTrailer(ctx, metadata.Pairs("x-t", "2")) != nil || r.Payload == nil {
			return nil, status.Error(codes.NotFound, "nothing")
		}
		return &response{Payload: r.Payload}, nil
	}}
	events := func(connect func(*world, *journal) (grpc.ClientConnInterface, func() error)) (all [][]string) {
		simulate(t, func(w *world) {
			var j journal
			conn, closeConn := connect(w, &j)
			c, ctx := pb.NewTestServiceClient(conn), metadata.AppendToOutgoingContext(w.ctx(), "x-k", "v")
			for _, call := range []func(){
				func() { must(c.UnaryCall(ctx, &request{Payload: body(10)})) },
				func() {
					must(c.UnaryCall(ctx, &request{Payload: text(strings.Repeat("a", 999))}, grpc.UseCompressor(gzip.Name)))
				},
				func() { _, _ = c.UnaryCall(ctx, &request{}, grpc.WaitForReady(true)) },
				func() {
					stream := must(c.FullDuplexCall(ctx))
					w.check(roundTrip(stream, body(20)))
					w.check(stream.CloseSend())
					_, _ = stream.Recv()
				},
				func() { w.check(closeConn()) },
			} {
				call()
				settle()
				all = append(all, slices.Sorted(slices.Values(j.take()))) // the two sides run side by side
			}
		})
		return all
	}
	got := events(func(w *world, j *journal) (grpc.ClientConnInterface, func() error) {
		handlers := []stats.Handler{j}
		c := w.dial(w.serve(service, rpc.ServerOptions{StatsHandlers: handlers}).addr, rpc.ClientOptions{StatsHandlers: handlers})
		return c.Client, c.Close
	})
	want := events(func(w *world, j *journal) (grpc.ClientConnInterface, func() error) {
		cc := w.pairOnGRPC(func(s *grpc.Server) { pb.RegisterTestServiceServer(s, service) },
			[]grpc.ServerOption{grpc.StatsHandler(j)}, grpc.WithStatsHandler(j))
		return cc, cc.Close
	})
	for i := range want {
		if len(want[i]) == 0 || !slices.Equal(got[i], want[i]) {
			t.Errorf("step %d on rpc:\n%s\non gRPC:\n%s", i, strings.Join(got[i], "\n"), strings.Join(want[i], "\n"))
		}
	}
}
