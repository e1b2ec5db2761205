package rpc

import (
	"context"
	"slices"

	"google.golang.org/grpc"
)

// chainUnaryServer returns nil for no interceptors, which generated code takes as a short cut.
func chainUnaryServer(all []grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if len(all) == 0 {
		return nil
	}
	first, rest := all[0], chainUnaryServer(all[1:])
	if rest == nil {
		return first
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return first(ctx, request, info, func(ctx context.Context, request any) (any, error) { return rest(ctx, request, info, handler) })
	}
}

func chainStreamServer(all []grpc.StreamServerInterceptor, info grpc.StreamServerInfo, handler grpc.StreamHandler) grpc.StreamHandler {
	for _, interceptor := range slices.Backward(all) {
		inner := handler
		handler = func(service any, stream grpc.ServerStream) error {
			return interceptor(service, stream, new(info), inner)
		}
	}
	return handler
}

func chainUnaryClient(all []grpc.UnaryClientInterceptor, invoker grpc.UnaryInvoker) grpc.UnaryInvoker {
	for _, interceptor := range slices.Backward(all) {
		inner := invoker
		invoker = func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return interceptor(ctx, method, request, reply, cc, inner, opts...)
		}
	}
	return invoker
}

func chainStreamClient(all []grpc.StreamClientInterceptor, streamer grpc.Streamer) grpc.Streamer {
	for _, interceptor := range slices.Backward(all) {
		inner := streamer
		streamer = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return interceptor(ctx, desc, cc, method, inner, opts...)
		}
	}
	return streamer
}
