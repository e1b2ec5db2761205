package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/asyncmsgr/msgr/messenger"
)

// newPair returns two transports, of which the first can call the second.
func newPair(t *testing.T) (caller, callee *transport) {
	addrs := make(map[string]string)
	start := func(name string) (tr *transport) {
		m := newMessenger(t, answering(func(ctx context.Context, c *messenger.Conn, m *messenger.Message) ([]byte, error) {
			return tr.answer(ctx, c, m)
		}))
		return newTransport(m, name, addrs)
	}
	caller, callee = start("caller"), start("callee")
	addr, err := callee.messenger.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	addrs["callee"] = addr.String()
	return caller, callee
}

func crosses[Request, Response any](t *testing.T, callee *transport,
	send func(raft.ServerID, raft.ServerAddress, *Request, *Response) error, req *Request, want *Response) {
	t.Helper()
	go func() {
		rpc := <-callee.Consumer()
		if !reflect.DeepEqual(rpc.Command, req) {
			t.Errorf("got request %+v, want %+v", rpc.Command, req)
		}
		rpc.Respond(want, nil)
	}()
	got := new(Response)
	if err := send("", "callee", req, got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got response %+v and error %v, want %+v", got, err, want)
	}
}

func TestEachRPCCrosses(t *testing.T) {
	caller, callee := newPair(t)
	header := raft.RPCHeader{ProtocolVersion: 3, ID: []byte("caller")}
	crosses(t, callee, caller.AppendEntries,
		&raft.AppendEntriesRequest{Term: 1<<63 + 1, Entries: []*raft.Log{{Index: 2, Data: []byte{0, 0xff}}}},
		&raft.AppendEntriesResponse{LastLog: 2, Success: true})
	crosses(t, callee, caller.RequestVote, &raft.RequestVoteRequest{Term: 3}, &raft.RequestVoteResponse{Granted: true})
	crosses(t, callee, caller.RequestPreVote, &raft.RequestPreVoteRequest{Term: 4}, &raft.RequestPreVoteResponse{Term: 5})
	crosses(t, callee, caller.TimeoutNow, &raft.TimeoutNowRequest{RPCHeader: header}, &raft.TimeoutNowResponse{RPCHeader: header})
}

func TestHeartbeatPassesASlowAppend(t *testing.T) {
	caller, callee := newPair(t)
	callee.SetHeartbeatHandler(func(rpc raft.RPC) { rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil) })
	appended := make(chan error)
	go func() {
		appended <- caller.AppendEntries("", "callee", &raft.AppendEntriesRequest{PrevLogEntry: 1}, new(raft.AppendEntriesResponse))
	}()
	slow := <-callee.Consumer()

	var resp raft.AppendEntriesResponse
	if err := caller.AppendEntries("", "callee", &raft.AppendEntriesRequest{Term: 1}, &resp); err != nil || !resp.Success {
		t.Errorf("heartbeat: got %+v and error %v, want success", resp, err)
	}
	slow.Respond(nil, errors.New("disk full"))
	if err := <-appended; err == nil || err.Error() != "disk full" {
		t.Errorf("append: got error %v, want the follower's", err)
	}
}

func TestSnapshotCrossesInPieces(t *testing.T) {
	caller, callee := newPair(t)
	for _, size := range []int{0, pieceSize, 3*pieceSize + 1} {
		want := make([]byte, size)
		rand.Read(want)
		go func() {
			rpc := <-callee.Consumer()
			got, err := io.ReadAll(rpc.Reader)
			rpc.Respond(&raft.InstallSnapshotResponse{Success: bytes.Equal(got, want)}, err)
		}()
		var resp raft.InstallSnapshotResponse
		err := caller.InstallSnapshot("", "callee", &raft.InstallSnapshotRequest{Size: int64(size)}, &resp, bytes.NewReader(want))
		if err != nil || !resp.Success {
			t.Errorf("%d bytes: got error %v and the same bytes: %t", size, err, resp.Success)
		}
	}
}
