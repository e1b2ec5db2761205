package peer

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
)

// In gRPC's favour: a codec that copies nothing, fixed
// large flow-control windows, large socket buffers and stream workers.

const (
	grpcWindow = 32 << 20
	grpcBuffer = 256 << 10
)

// rawCodec sends a mem.BufferSlice as it is and receives only a length.
type rawCodec struct{}

func (rawCodec) Name() string                           { return "raw" }
func (rawCodec) Marshal(v any) (mem.BufferSlice, error) { return *v.(*mem.BufferSlice), nil }
func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	*v.(*int) = data.Len()
	return nil
}

func rawMessage(n int) *mem.BufferSlice { return &mem.BufferSlice{mem.SliceBuffer(payload(n))} }

// listenGRPC starts a server, with what register gives it.
func listenGRPC(shape Shape, register func(*grpc.Server), options ...grpc.ServerOption) (string, error) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return "", err
	}
	s := grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(maxPayload),
		grpc.StaticStreamWindowSize(grpcWindow), grpc.StaticConnWindowSize(grpcWindow),
		grpc.ReadBufferSize(grpcBuffer), grpc.WriteBufferSize(grpcBuffer),
		grpc.NumStreamWorkers(uint32(shape.Depth)),
	)...)
	register(s)
	go s.Serve(listener) //nolint:errcheck // the client reports a server that has failed
	return listener.Addr().String(), nil
}

func serveGRPC(shape Shape) (string, error) {
	reply := rawMessage(shape.Reply)
	unary := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return reply, decode(new(int))
	}
	stream := func(_ any, s grpc.ServerStream) error {
		for n := new(int); ; {
			if err := s.RecvMsg(n); err != nil {
				return err
			}
			if err := s.SendMsg(reply); err != nil {
				return err
			}
		}
	}
	desc := &grpc.ServiceDesc{
		ServiceName: "Bench",
		Methods:     []grpc.MethodDesc{{MethodName: "Unary", Handler: unary}},
		Streams:     []grpc.StreamDesc{{StreamName: "Stream", Handler: stream, ClientStreams: true, ServerStreams: true}},
	}
	return listenGRPC(shape, func(s *grpc.Server) { s.RegisterService(desc, nil) }, grpc.ForceServerCodecV2(rawCodec{}))
}

func dialGRPC(addr string, options ...grpc.CallOption) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(append(options, grpc.MaxCallRecvMsgSize(maxPayload))...),
		grpc.WithStaticStreamWindowSize(grpcWindow), grpc.WithStaticConnWindowSize(grpcWindow),
		grpc.WithReadBufferSize(grpcBuffer), grpc.WithWriteBufferSize(grpcBuffer),
	)
}

func driveGRPCUnary(addr string, l *loop) error {
	conn, err := dialGRPC(addr, grpc.ForceCodecV2(rawCodec{}))
	if err != nil {
		return err
	}
	defer conn.Close()
	request := rawMessage(l.Size)
	return l.callers(func() (n int, err error) {
		err = conn.Invoke(context.Background(), "/Bench/Unary", request, &n)
		return n, err
	})
}

func driveGRPCStream(addr string, l *loop) error {
	conn, err := dialGRPC(addr, grpc.ForceCodecV2(rawCodec{}))
	if err != nil {
		return err
	}
	defer conn.Close()
	s, err := conn.NewStream(context.Background(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/Bench/Stream")
	if err != nil {
		return err
	}
	request, n := rawMessage(l.Size), new(int)
	recv := func() (int, error) {
		err := s.RecvMsg(n)
		return *n, err
	}
	return l.pipeline(func(bool) error { return s.SendMsg(request) }, recv)
}
