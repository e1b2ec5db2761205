package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net/netip"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestMain(m *testing.M) {
	if transport := os.Getenv(serverVariable); transport != "" {
		serveBenchmark(transport)
		return
	}
	goleak.VerifyTestMain(m)
}

func Example() {
	main()
	// Output:
	// hello, gRPC
	// hello, HTTP
}

func TestGRPC(t *testing.T)    { testGRPC(t, onShm(t)) }
func TestHTTP(t *testing.T)    { testHTTP(t, onShm(t)) }
func TestLabGRPC(t *testing.T) { testGRPC(t, onSoftRoCE(t)) }
func TestLabHTTP(t *testing.T) { testHTTP(t, onSoftRoCE(t)) }

// A path is two stacks, and where the server's may listen.
type path struct {
	client, server *rdma.Stack
	provider, addr string
}

func onShm(t *testing.T) path {
	o := rdma.Options{Provider: rdma.ProviderShm}
	return path{newStack(t, o), newStack(t, o), o.Provider, "127.0.0.1:0"}
}

func onSoftRoCE(t *testing.T) path {
	addr0, addr1 := os.Getenv("RDMA_LAB_ADDR0"), os.Getenv("RDMA_LAB_ADDR1")
	if addr0 == "" {
		t.Skip("runs under scripts/rdma-lab")
	}
	server := rdma.Options{Provider: rdma.ProviderIBVerbs}
	client := rdma.Options{Provider: rdma.ProviderIBVerbs, LocalAddr: netip.MustParseAddr(addr1)}
	return path{newStack(t, client), newStack(t, server), server.Provider, addr0 + ":0"}
}

func newStack(t testing.TB, o rdma.Options) *rdma.Stack {
	st, err := rdma.New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

// wantQueuePair checks that the calls so far shared one queue pair of the path's provider.
func (p path) wantQueuePair(t *testing.T) {
	t.Helper()
	if got := p.client.Dump().Sockets; len(got) != 1 || got[0].Provider != p.provider {
		t.Errorf("got sockets %+v, want one on %s", got, p.provider)
	}
}

// sizes lie on each side of a chunk, of the inline threshold and of the window.
var sizes = []int{0, 1, 20 << 10, 100 << 10, 1 << 20}

func noise(size int) []byte {
	p := make([]byte, size)
	rand.Read(p)
	return p
}

func wantEcho(t *testing.T, size int, call func([]byte) ([]byte, error)) {
	sent := noise(size)
	if got, err := call(sent); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes and error %v, want the %d that were sent", len(got), err, size)
	}
}

func testHTTP(t *testing.T, p path) {
	addr, stop, err := serveHTTP(t.Context(), p.server, p.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	client := newHTTPClient(p.client)
	for _, size := range sizes {
		wantEcho(t, size, func(body []byte) ([]byte, error) { return callHTTP(client, addr, body) })
		if size == 1 { // net/http may give up on reuse after a slow, long write
			p.wantQueuePair(t)
		}
	}
}

func testGRPC(t *testing.T, p path) {
	ctx := t.Context()
	addr, stop, err := serveGRPC(ctx, p.server, p.addr)
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	conn, err := dialGRPC(p.client, addr.String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	var calls sync.WaitGroup
	for _, size := range sizes {
		calls.Go(func() {
			wantEcho(t, size, func(body []byte) ([]byte, error) { return callGRPC(ctx, conn, body) })
		})
	}
	calls.Wait()

	stream := echoOnStream(t, conn)
	if err := stream.CloseSend(); err != nil {
		t.Fatal(err)
	}
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("at the stream's end, got %v, want EOF", err)
	}
	p.wantQueuePair(t)

	stream = echoOnStream(t, conn)
	stop()
	if _, err := stream.Recv(); status.Code(err) != codes.Unavailable {
		t.Errorf("after the server stopped, got %v, want Unavailable", err)
	}
}

// echoOnStream opens a stream, and passes a message of each size through it.
func echoOnStream(t *testing.T, conn *grpc.ClientConn) pb.BenchmarkService_StreamingCallClient {
	stream, err := pb.NewBenchmarkServiceClient(conn).StreamingCall(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, size := range sizes {
		wantEcho(t, size, func(body []byte) ([]byte, error) {
			if err := stream.Send(&pb.SimpleRequest{Payload: &pb.Payload{Body: body}}); err != nil {
				return nil, err
			}
			reply, err := stream.Recv()
			return reply.GetPayload().GetBody(), err
		})
	}
	return stream
}
