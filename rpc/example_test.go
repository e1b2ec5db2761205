package rpc_test

import (
	"context"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	pb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/asyncmsgr/msgr/rpc"
)

// While its clients move, a service is registered on a grpc.Server too, at a port of its own.
func Example_besideGRPC() {
	ctx, service := context.Background(), health.NewServer()

	server := must(rpc.NewServer(rpc.ServerOptions{}))
	defer server.Close()
	pb.RegisterHealthServer(server, service)
	addr := must(server.Listen(ctx, "127.0.0.1:0"))

	oldServer := grpc.NewServer()
	defer oldServer.Stop()
	pb.RegisterHealthServer(oldServer, service)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go oldServer.Serve(listener) //nolint:errcheck // it runs until Stop

	moved := must(rpc.NewClient(addr.String(), rpc.ClientOptions{}))
	defer moved.Close()
	notYet := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer notYet.Close()

	for _, conn := range []grpc.ClientConnInterface{moved, notYet} {
		fmt.Println(must(pb.NewHealthClient(conn).Check(ctx, &pb.HealthCheckRequest{})).Status)
	}
	// Output:
	// SERVING
	// SERVING
}
