package main

import (
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/msgr/stack"
)

// serveGRPC serves the echo service at addr until stop is called.
func serveGRPC(ctx context.Context, st stack.Stack, addr string) (bound net.Addr, stop func(), err error) {
	l, err := st.Listen(ctx, addr)
	if err != nil {
		return nil, nil, err
	}
	server := newGRPCServer()
	go server.Serve(stack.NetListener(l)) //nolint:errcheck // it ends with Stop
	return l.Addr(), server.Stop, nil
}

func dialGRPC(st stack.Stack, addr string) (*grpc.ClientConn, error) {
	// passthrough hands addr to the dialer as it is.
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return st.Dial(ctx, addr)
		}))
}

func newGRPCServer() *grpc.Server {
	server := grpc.NewServer()
	pb.RegisterBenchmarkServiceServer(server, echo{})
	return server
}

// echo borrows a service definition that comes with gRPC, to need no protoc.
type echo struct {
	pb.UnimplementedBenchmarkServiceServer
}

func (echo) UnaryCall(_ context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: req.Payload}, nil
}

func (echo) StreamingCall(stream pb.BenchmarkService_StreamingCallServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.SimpleResponse{Payload: req.Payload}); err != nil {
			return err
		}
	}
}
