package main

import (
	"bytes"
	"context"
	"crypto/sha256"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/examples/chunkstore/chunkpb"
	"github.com/asyncmsgr/msgr/rpc"
)

// A node is one server. The nodes form a ring, and a call travels around it from the
// node that the client reached. Chunks are immutable, so the nodes need not agree on a
// leader or on who is down: each skips those that it cannot reach.
type node struct {
	chunkpb.UnimplementedChunksServer
	disk   disk
	others []chunkpb.ChunksClient // round the ring, from the next one
}

func (n *node) ringSize() uint32 { return uint32(len(n.others)) + 1 }

// pass calls the next node that is up, if the chain has one after this position.
func (n *node) pass(position uint32, call func(next chunkpb.ChunksClient, position uint32) error) error {
	for _, next := range n.others[:max(len(n.others)-int(position), 0)] {
		position++
		if err := call(next, position); status.Code(err) != codes.Unavailable {
			return err
		}
	}
	return nil
}

func (n *node) Put(ctx context.Context, r *chunkpb.PutRequest) (*chunkpb.PutReply, error) {
	data := rpc.TakeBulk(ctx)
	defer data.Release()
	if !bytes.Equal(idOf(data), r.Id) {
		return nil, status.Error(codes.InvalidArgument, "the id is not the SHA-256 of the chunk")
	}
	if err := n.disk.write(r.Id, data); err != nil {
		return nil, err
	}
	var rest *chunkpb.PutReply
	err := n.pass(r.Position, func(next chunkpb.ChunksClient, position uint32) (err error) {
		rest, err = next.Put(ctx, &chunkpb.PutRequest{Id: r.Id, Position: position}, rpc.SendBulk(data))
		return err
	})
	copies := rest.GetCopies() + 1
	if err == nil && r.Position == 0 && copies <= n.ringSize()/2 {
		err = status.Errorf(codes.Unavailable, "only %d of %d nodes are up", copies, n.ringSize())
	}
	return &chunkpb.PutReply{Copies: copies}, err
}

// Get may have to ask the others, since a node lacks what was put while it was down.
func (n *node) Get(ctx context.Context, r *chunkpb.GetRequest) (*chunkpb.GetReply, error) {
	if len(r.Id) != sha256.Size {
		return nil, status.Errorf(codes.InvalidArgument, "an id has %d bytes, not %d", sha256.Size, len(r.Id))
	}
	data, found, err := n.disk.read(ctx, r.Id)
	defer func() { data.Release() }()
	var rest *chunkpb.GetReply
	if err == nil && !found {
		err = n.pass(r.Position, func(next chunkpb.ChunksClient, position uint32) (err error) {
			rest, err = next.Get(ctx, &chunkpb.GetRequest{Id: r.Id, Position: position}, rpc.RecvBulk(&data))
			return err
		})
	}
	switch lacking := rest.GetLacking() + 1; {
	case err != nil:
		return nil, err
	case found || rest.GetFound():
		return &chunkpb.GetReply{Found: true}, rpc.AttachBulk(ctx, data)
	case r.Position > 0:
		return &chunkpb.GetReply{Lacking: lacking}, nil
	case lacking < n.ringSize():
		return nil, status.Errorf(codes.Unavailable, "%d of %d nodes lack the chunk, and the others are down", lacking, n.ringSize())
	}
	return nil, status.Error(codes.NotFound, "there is no such chunk")
}
