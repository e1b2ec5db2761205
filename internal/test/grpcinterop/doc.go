// Package grpcinterop runs gRPC-Go's interop cases on package rpc. They are not
// among rpc's own tests, whose imports `go mod tidy` resolves for every user.
package grpcinterop
