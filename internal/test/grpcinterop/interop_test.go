package grpcinterop

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestMain(m *testing.M) {
	grpclog.SetLoggerV2(panicLogger{grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard)})
	goleak.VerifyTestMain(m)
}

// A panicLogger lets the test go on after a failed case, which would end the process.
type panicLogger struct{ grpclog.LoggerV2 }

func (panicLogger) Fatalln(args ...any) { panic(fmt.Sprint(args...)) }

func TestOnTCP(t *testing.T) {
	runCases(t, "tcp", "127.0.0.1", messenger.Options{}, messenger.Options{})
}

func TestOnShm(t *testing.T) {
	o := rdma.Options{Provider: rdma.ProviderShm}
	runCases(t, o.Provider, "127.0.0.1", onRDMA(t, o), onRDMA(t, o))
}

func TestLabOnSoftRoCE(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	runCases(t, rdma.ProviderIBVerbs, addr0, onRDMA(t, rdma.Options{Provider: rdma.ProviderIBVerbs}),
		onRDMA(t, rdma.Options{Provider: rdma.ProviderIBVerbs, LocalAddr: netip.MustParseAddr(addr1)}))
}

func onRDMA(t *testing.T, o rdma.Options) messenger.Options {
	st := must(rdma.New(o))
	t.Cleanup(func() { st.Close() })
	return messenger.Options{Stack: st}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// runCases runs gRPC-Go's client cases against its own test service. Its other
// cases need Google's credentials, or gRPC's balancers.
func runCases(t *testing.T, provider, ip string, atServer, atClient messenger.Options) {
	server := must(rpc.NewServer(rpc.ServerOptions{Messenger: atServer}))
	defer server.Close()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	client := must(rpc.NewClient(must(server.Listen(t.Context(), ip+":0")).String(), rpc.ClientOptions{Messenger: atClient}))
	defer client.Close()

	run := func(name string, test func(context.Context)) {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
			defer cancel()
			defer func() {
				if failure := recover(); failure != nil {
					t.Error(failure)
				}
			}()
			test(ctx)
		})
	}
	for name, test := range map[string]func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
		"empty_unary":                 interop.DoEmptyUnaryCall,
		"large_unary":                 interop.DoLargeUnaryCall,
		"client_streaming":            interop.DoClientStreaming,
		"server_streaming":            interop.DoServerStreaming,
		"ping_pong":                   interop.DoPingPong,
		"empty_stream":                interop.DoEmptyStream,
		"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
		"cancel_after_begin":          interop.DoCancelAfterBegin,
		"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
		"custom_metadata":             interop.DoCustomMetadata,
		"status_code_and_message":     interop.DoStatusCodeAndMessage,
		"special_status_message":      interop.DoSpecialStatusMessage,
	} {
		run(name, func(ctx context.Context) { test(ctx, pb.NewTestServiceClient(client)) })
	}
	run("unimplemented_service", func(ctx context.Context) {
		interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(client))
	})

	// DoUnimplementedMethod takes a *grpc.ClientConn, so its one call is made here.
	if err := client.Invoke(t.Context(), "/grpc.testing.TestService/UnimplementedCall", nil, nil); status.Code(err) != codes.Unimplemented {
		t.Errorf("unimplemented_method: got %v", err)
	}
	if conns := client.Messenger().Dump().Conns; len(conns) != 1 || conns[0].Socket.Provider != provider {
		t.Errorf("got the connections %+v, want one on %s", conns, provider)
	}
}
