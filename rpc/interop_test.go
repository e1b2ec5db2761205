package rpc_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
)

func TestInterop(t *testing.T) { onEachStack(t, passInterop) }

func TestLabInterop(t *testing.T) {
	w := onSoftRoCE(t)
	c := passInteropOn(w)
	if conns := c.Messenger().Dump().Conns; len(conns) != 1 || conns[0].Socket.Provider != "ibverbs" {
		t.Errorf("got the connections %+v, want one on a device", conns)
	}
}

func passInterop(w *world) { passInteropOn(w) }

// passInteropOn runs gRPC-Go's interop cases against its own server. The others
// need Google's credentials, or gRPC's balancers.
func passInteropOn(w *world) *client {
	c := w.pair(interop.NewTestServer())
	run := func(name string, test func(context.Context)) {
		w.Run(name, func(t *testing.T) {
			defer func() {
				if failure := recover(); failure != nil {
					t.Error(failure)
				}
			}()
			test(w.ctx())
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
		run(name, func(ctx context.Context) { test(ctx, c.TestServiceClient) })
	}
	run("unimplemented_service", func(ctx context.Context) {
		interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(c.Client))
	})

	// DoUnimplementedMethod takes a *grpc.ClientConn, so its one call is made here.
	w.wantCode(c.Invoke(w.ctx(), "/grpc.testing.TestService/UnimplementedCall", nil, nil), codes.Unimplemented)
	return c
}
