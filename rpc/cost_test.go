package rpc_test

import (
	"context"
	"testing"

	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/msgr/rpc"
)

func withZeroOptions(t testing.TB) pb.TestServiceClient {
	s := must(rpc.NewServer(rpc.ServerOptions{}))
	t.Cleanup(func() { s.Close() })
	pb.RegisterTestServiceServer(s, stub{})
	c := must(rpc.NewClient(must(s.Listen(t.Context(), "127.0.0.1:0")).String(), rpc.ClientOptions{}))
	t.Cleanup(func() { c.Close() })
	return pb.NewTestServiceClient(c)
}

func TestAUnaryCallAllocatesLittle(t *testing.T) {
	// Generated code makes the options and three messages. Ours are the call, its method's name and its decoder.
	const most = 4 + 3
	c, r := withZeroOptions(t), &request{}
	got := testing.AllocsPerRun(1000, func() { must(c.UnaryCall(context.Background(), r)) })
	if got > most && !raceEnabled { // which makes pools drop things
		t.Errorf("%v allocations at both ends, want at most %d", got, most)
	}
}

// BenchmarkUnary is for profiles and counts of instructions. The figures come from the module bench.
func BenchmarkUnary(b *testing.B) {
	c, r := withZeroOptions(b), &request{Payload: body(64)}
	b.ReportAllocs()
	b.SetParallelism(64)
	b.RunParallel(func(p *testing.PB) {
		for p.Next() {
			must(c.UnaryCall(context.Background(), r))
		}
	})
}
