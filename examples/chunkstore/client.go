package main

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/examples/chunkstore/chunkpb"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

func put(ctx context.Context, store chunkpb.ChunksClient, data stack.Buffers) (id []byte, err error) {
	id = idOf(data)
	return id, retry(ctx, func() error {
		_, err := store.Put(ctx, &chunkpb.PutRequest{Id: id}, rpc.SendBulk(data))
		return err
	})
}

// get returns a chunk, which the caller releases.
func get(ctx context.Context, store chunkpb.ChunksClient, id []byte) (data stack.Buffers, err error) {
	err = retry(ctx, func() error {
		_, err := store.Get(ctx, &chunkpb.GetRequest{Id: id}, rpc.RecvBulk(&data))
		return err
	})
	return data, err
}

// retry repeats a call whose node died while handling it. Package rpc does not, since
// the call may already have run, but Put and Get are idempotent.
func retry(ctx context.Context, try func() error) error {
	for {
		err := try()
		if status.Code(err) != codes.Unavailable {
			return err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
