package rpc_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is where a test's servers and clients run.
type world struct {
	*testing.T
	host    func(ip string) stack.Stack
	listen  string             // the IP address for servers, if they must share one
	network *stacktest.Network // nil unless simulated
	hosts   int

	stackCounters *perfcounters.Registry // on RDMA
}

// simulate runs test in memory, under a fake clock.
func simulate(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		network := stacktest.NewNetwork(0)
		test(&world{T: t, network: network, host: network.Host})
	})
}

func onTCP(t *testing.T) *world {
	return &world{T: t, listen: "127.0.0.1", host: func(string) stack.Stack { return posix.New(posix.Options{}) }}
}

func onShm(t *testing.T) *world {
	return onRDMA(t, "127.0.0.1", rdma.Options{Provider: rdma.ProviderShm})
}

// onSoftRoCE has servers listen on one device, and clients dial from the other.
func onSoftRoCE(t *testing.T) *world {
	addr0, addr1 := testenv.Lab(t)
	return onRDMA(t, addr0, rdma.Options{Provider: rdma.ProviderIBVerbs, LocalAddr: netip.MustParseAddr(addr1)})
}

func onRDMA(t *testing.T, listen string, o rdma.Options) *world {
	o.Counters = new(perfcounters.Registry)
	return &world{T: t, listen: listen, stackCounters: o.Counters, host: func(string) stack.Stack { return must(rdma.New(o)) }}
}

// lentChunks returns how many receive chunks the RDMA stacks have not got back.
func (w *world) lentChunks() (n int64) {
	found := false
	for _, section := range w.stackCounters.Snapshot() {
		for _, s := range section.Samples {
			if s.Name == "inqueue_rx_chunks" {
				n, found = n+s.Level, true
			}
		}
	}
	if !found {
		w.Fatal("no stack counts its chunks")
	}
	return n
}

func onEachStack(t *testing.T, test func(*world)) {
	t.Run("tcp", func(t *testing.T) { test(onTCP(t)) })
	t.Run("shm", func(t *testing.T) { test(onShm(t)) })
}

// rounds returns n, or 1 with -short.
func rounds(n int) int {
	if testing.Short() {
		return 1
	}
	return n
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newHost returns a stack, and the IP address on which it can listen.
func (w *world) newHost() (st stack.Stack, ip string) {
	if w.hosts++; w.listen == "" {
		ip = fmt.Sprint("10.0.0.", w.hosts)
	} else {
		ip = w.listen
	}
	return w.hostAt(ip), ip
}

func (w *world) hostAt(ip string) stack.Stack {
	st := w.host(ip)
	w.Cleanup(func() { st.Close() })
	return st
}

// ctx ends with the test, or when that has lasted too long.
func (w *world) ctx() context.Context {
	ctx, cancel := context.WithCancel(w.Context())
	timer := time.AfterFunc(testenv.Patience, cancel)
	w.Cleanup(func() { timer.Stop() })
	return ctx
}

func (w *world) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), d)
	w.Cleanup(cancel)
	return ctx
}

// settle lets a simulation do all that it can without a long wait.
func settle() {
	time.Sleep(20 * time.Millisecond)
	synctest.Wait()
}

// wantCode requires err to have a code, and words in its message.
func (w *world) wantCode(err error, code codes.Code, words ...string) {
	w.Helper()
	if got := status.Code(err); got != code {
		w.Fatalf("got %v, want the code %v", err, code)
	}
	for _, word := range words {
		if !strings.Contains(status.Convert(err).Message(), word) {
			w.Fatalf("got %v, want %q in the message", err, word)
		}
	}
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// A record keeps the counters and the log of a server or a client.
type record struct {
	counters perfcounters.Registry
	mu       sync.Mutex
	log      bytes.Buffer
}

func (r *record) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *record) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *record) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

// count returns a counter or a gauge, or -1 if there is none.
func (r *record) count(section, name string) int64 {
	reading, found := r.counters.Read(section, name)
	if !found {
		return -1
	}
	return int64(reading.Count) + reading.Level
}

const (
	workerSection = "AsyncMessenger::Worker-0"
	unarySection  = "rpc::Server-grpc.testing.TestService/UnaryCall"
)

type server struct {
	*rpc.Server
	record
	addr, ip string
}

func (w *world) serve(service pb.TestServiceServer, o rpc.ServerOptions) *server {
	w.Helper()
	st, ip := w.newHost()
	return w.serveAt(st, ip+":0", service, o)
}

func (w *world) serveAt(st stack.Stack, addr string, service pb.TestServiceServer, o rpc.ServerOptions) *server {
	w.Helper()
	s := new(server)
	o.Messenger.Stack, o.Messenger.Counters, o.Messenger.Logger = st, &s.counters, s.logger()
	s.Server = must(rpc.NewServer(o))
	w.Cleanup(func() {
		s.Close()
		if !w.Failed() {
			testenv.Eventually(w, "the server's calls to give back all that they held", func() bool { return s.Held() == 0 })
		}
	})
	pb.RegisterTestServiceServer(s, service)
	s.addr = must(s.Listen(w.Context(), addr)).String()
	s.ip, _, _ = net.SplitHostPort(s.addr)
	return s
}

type client struct {
	*rpc.Client
	pb.TestServiceClient
	record
	ip string
}

func (w *world) dial(target string, o rpc.ClientOptions) *client {
	w.Helper()
	c := new(client)
	o.Messenger.Stack, c.ip = w.newHost()
	o.Messenger.Counters, o.Messenger.Logger = &c.counters, c.logger()
	c.Client = must(rpc.NewClient(target, o))
	c.TestServiceClient = pb.NewTestServiceClient(c.Client)
	w.Cleanup(func() { c.Close() })
	return c
}

// pair returns a client of a new server, with default options.
func (w *world) pair(service pb.TestServiceServer) *client {
	return w.dial(w.serve(service, rpc.ServerOptions{}).addr, rpc.ClientOptions{})
}

// pairOnGRPC is pair for the oracle.
func (w *world) pairOnGRPC(register func(*grpc.Server), serverOptions []grpc.ServerOption, dialOptions ...grpc.DialOption) *grpc.ClientConn {
	st, ip := w.newHost()
	listener, s := must(st.Listen(w.Context(), ip+":0")), grpc.NewServer(serverOptions...)
	register(s)
	go s.Serve(stack.NetListener(listener)) //nolint:errcheck // the calls would fail
	w.Cleanup(s.Stop)
	from, _ := w.newHost()
	cc := must(grpc.NewClient("passthrough:///"+listener.Addr().String(), append(dialOptions,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return from.Dial(ctx, addr) }))...))
	w.Cleanup(func() { cc.Close() })
	return cc
}

type (
	request      = pb.SimpleRequest
	response     = pb.SimpleResponse
	streamIn     = pb.StreamingOutputCallRequest
	streamOut    = pb.StreamingOutputCallResponse
	duplexServer = pb.TestService_FullDuplexCallServer
)

// A stub is a service whose methods a test gives. The others echo.
type stub struct {
	pb.UnimplementedTestServiceServer
	unary  func(context.Context, *request) (*response, error)
	duplex func(duplexServer) error
}

func (s stub) EmptyCall(context.Context, *pb.Empty) (*pb.Empty, error) { return &pb.Empty{}, nil }

func (s stub) UnaryCall(ctx context.Context, r *request) (*response, error) {
	if s.unary != nil {
		return s.unary(ctx, r)
	}
	return &response{Payload: r.Payload}, nil
}

func (s stub) FullDuplexCall(stream duplexServer) error {
	if s.duplex != nil {
		return s.duplex(stream)
	}
	for {
		in, err := stream.Recv()
		if err != nil {
			return ignoreEOF(err)
		}
		if err := stream.Send(&streamOut{Payload: in.Payload}); err != nil {
			return err
		}
	}
}

func ignoreEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // gRPC promises the value itself
		return nil
	}
	return err
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b) // never fails
	return b
}

func body(n int) *pb.Payload { return &pb.Payload{Body: randomBytes(n)} }

func text(s string) *pb.Payload { return &pb.Payload{Body: []byte(s)} }

func (c *client) ping(ctx context.Context, opts ...grpc.CallOption) error {
	_, err := c.EmptyCall(ctx, &pb.Empty{}, opts...)
	return err
}

func (c *client) call(ctx context.Context, p *pb.Payload, opts ...grpc.CallOption) error {
	_, err := c.UnaryCall(ctx, &request{Payload: p}, opts...)
	return err
}

// start makes a call on another goroutine.
func (c *client) start(ctx context.Context, p *pb.Payload, opts ...grpc.CallOption) <-chan error {
	done := make(chan error, 1)
	go func() { done <- c.call(ctx, p, opts...) }()
	return done
}

// roundTrip sends one message on a stream that echoes, and receives it.
func roundTrip(stream pb.TestService_FullDuplexCallClient, p *pb.Payload) error {
	if err := ignoreEOF(stream.Send(&streamIn{Payload: p})); err != nil {
		return err
	}
	out, err := stream.Recv()
	if err == nil && !bytes.Equal(out.GetPayload().GetBody(), p.GetBody()) {
		err = fmt.Errorf("%d bytes came back as %d others", len(p.GetBody()), len(out.GetPayload().GetBody()))
	}
	return err
}

// untilCancelled is a unary handler that waits for the end of its context.
func untilCancelled(ctx context.Context, _ *request) (*response, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}
