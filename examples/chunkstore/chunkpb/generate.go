// Package chunkpb holds the code that protoc generates from chunk.proto.
package chunkpb

//go:generate protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. chunk.proto
