package peer

import (
	"context"
	"io"
	"net"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
)

// These carry one generated service, gRPC's own BenchmarkService, with protobuf.
const (
	ServiceGRPC  = "service-grpc"
	ServicePosix = "service-posix"
	ServiceShm   = "service-shm"
)

type benchmarkService struct {
	pb.UnimplementedBenchmarkServiceServer
	reply *pb.Payload
}

func (s *benchmarkService) UnaryCall(context.Context, *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: s.reply}, nil
}

func serveService(name string, shape Shape) (string, error) {
	service := &benchmarkService{reply: &pb.Payload{Body: payload(shape.Reply)}}
	if name == ServiceGRPC {
		return listenGRPC(shape, func(s *grpc.Server) { pb.RegisterBenchmarkServiceServer(s, service) })
	}
	o, err := serviceOptions(name)
	if err != nil {
		return "", err
	}
	s, err := rpc.NewServer(rpc.ServerOptions{Messenger: o})
	if err != nil {
		return "", err
	}
	pb.RegisterBenchmarkServiceServer(s, service)
	var addr net.Addr
	if addr, err = s.Listen(context.Background(), anyLoopbackPort); err != nil {
		return "", err
	}
	return addr.String(), nil
}

func serviceOptions(name string) (o messenger.Options, err error) {
	if name == ServiceShm {
		o.Stack, err = NewStack(MsgrShm)
	}
	return o, err
}

type serviceConn interface {
	grpc.ClientConnInterface
	io.Closer
}

func dialService(name, addr string) (serviceConn, error) {
	if name == ServiceGRPC {
		return dialGRPC(addr)
	}
	o, err := serviceOptions(name)
	if err != nil {
		return nil, err
	}
	return rpc.NewClient(addr, rpc.ClientOptions{Messenger: o})
}

func driveService(name, addr string, l *loop) error {
	conn, err := dialService(name, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	client, body := pb.NewBenchmarkServiceClient(conn), payload(l.Size)
	return l.callers(func() (int, error) {
		reply, err := client.UnaryCall(context.Background(), &pb.SimpleRequest{Payload: &pb.Payload{Body: body}})
		return len(reply.GetPayload().GetBody()), err
	})
}
