package rpc_test

import (
	"context"
	"testing"

	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/msgr/rpc"
)

// BenchmarkUnary is for profiles and counts of instructions. The figures come from the module bench.
func BenchmarkUnary(b *testing.B) {
	s := must(rpc.NewServer(rpc.ServerOptions{}))
	defer s.Close()
	pb.RegisterTestServiceServer(s, stub{})
	c := must(rpc.NewClient(must(s.Listen(b.Context(), "127.0.0.1:0")).String(), rpc.ClientOptions{}))
	defer c.Close()
	client, r := pb.NewTestServiceClient(c), &request{Payload: body(64)}
	b.ReportAllocs()
	b.SetParallelism(64)
	b.RunParallel(func(p *testing.PB) {
		for p.Next() {
			must(client.UnaryCall(context.Background(), r))
		}
	})
}
