// Package rpc runs gRPC services and their clients on a messenger, over any stack.
//
// A [Server] is a [grpc.ServiceRegistrar] and a [Client] is a
// [grpc.ClientConnInterface], so code made by protoc-gen-go-grpc runs unchanged,
// with gRPC's own statuses, metadata, codecs, interceptors and stats handlers.
// The wire is not HTTP/2: both ends must use this package.
//
// docs/rpc.md is the manual, and lists what differs from gRPC-Go.
package rpc

import "google.golang.org/grpc"

var (
	_ grpc.ServiceRegistrar    = (*Server)(nil)
	_ grpc.ClientConnInterface = (*Client)(nil)
)
