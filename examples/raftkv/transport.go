package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/asyncmsgr/msgr/messenger"
)

const rpcTimeout = 3 * time.Second

// A transport carries raft's RPCs as Calls. Its Conns are lossy, because raft retries
// by itself, with newer state than a replayed message would have.
//
// A raft.ServerAddress is a node's name, so each node may use its own addresses for
// the others.
type transport struct {
	messenger *messenger.Messenger
	name      string
	addrs     map[string]string // by name
	rpcs      chan raft.RPC
	heartbeat atomic.Pointer[func(raft.RPC)]

	mu        sync.Mutex // guards the maps
	conns     map[lane]*messenger.Conn
	snapshots map[*messenger.Conn]io.Reader // those being sent
}

// A lane has a Conn to itself. A Conn's messages are handled one at a time,
// and a heartbeat must not wait behind a write to disk.
type lane struct {
	target    raft.ServerAddress
	heartbeat bool
}

var (
	_ raft.Transport   = (*transport)(nil)
	_ raft.WithPreVote = (*transport)(nil)
)

// newTransport returns a transport whose answer method m's Handler must call.
func newTransport(m *messenger.Messenger, name string, addrs map[string]string) *transport {
	return &transport{
		messenger: m, name: name, addrs: addrs,
		rpcs:      make(chan raft.RPC),
		conns:     make(map[lane]*messenger.Conn),
		snapshots: make(map[*messenger.Conn]io.Reader),
	}
}

func (t *transport) Consumer() <-chan raft.RPC              { return t.rpcs }
func (t *transport) LocalAddr() raft.ServerAddress          { return raft.ServerAddress(t.name) }
func (t *transport) SetHeartbeatHandler(f func(raft.RPC))   { t.heartbeat.Store(&f) }
func (t *transport) DecodePeer(p []byte) raft.ServerAddress { return raft.ServerAddress(p) }

func (t *transport) EncodePeer(_ raft.ServerID, addr raft.ServerAddress) []byte { return []byte(addr) }

func (t *transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported // raft then sends one batch at a time
}

func (t *transport) AppendEntries(_ raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	return t.call(lane{target, isHeartbeat(req)}, typeAppendEntries, req, resp)
}

func (t *transport) RequestVote(_ raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return t.call(lane{target: target}, typeRequestVote, req, resp)
}

func (t *transport) RequestPreVote(_ raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return t.call(lane{target: target}, typeRequestPreVote, req, resp)
}

func (t *transport) TimeoutNow(_ raft.ServerID, target raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return t.call(lane{target: target}, typeTimeoutNow, req, resp)
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return len(req.Entries) == 0 && req.PrevLogEntry == 0 && req.PrevLogTerm == 0 && req.LeaderCommitIndex == 0
}

func (t *transport) call(l lane, kind uint16, req, resp any) error {
	ctx, cancel := context.WithTimeout(context.Background(), rpcTimeout)
	defer cancel()
	c, err := t.conn(ctx, l)
	if err != nil {
		return err
	}
	if err = callJSON(ctx, c, kind, req, resp); err != nil {
		c.Close() // the link may be dead, so let the next try dial
	}
	return err
}

func callJSON(ctx context.Context, c *messenger.Conn, kind uint16, req, resp any) error {
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	if body, err = call(ctx, c, &messenger.Message{Type: kind, Front: body}); err != nil {
		return err
	}
	return json.Unmarshal(body, resp)
}

// conn returns the lane's Conn, and dials if that has ended.
func (t *transport) conn(ctx context.Context, l lane) (*messenger.Conn, error) {
	t.mu.Lock()
	c := t.conns[l]
	t.mu.Unlock()
	if c != nil && c.Err() == nil {
		return c, nil
	}
	c, err := t.messenger.Dial(ctx, t.addrs[string(l.target)])
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if other := t.conns[l]; other != nil && other.Err() == nil {
		c.Close() // another dial won
		return other, nil
	}
	t.conns[l] = c
	return c, nil
}

// answer passes a peer's request to raft, and waits for the response.
func (t *transport) answer(ctx context.Context, c *messenger.Conn, m *messenger.Message) ([]byte, error) {
	responses := make(chan raft.RPCResponse, 1)
	rpc := raft.RPC{RespChan: responses}
	switch m.Type {
	case typeAppendEntries:
		rpc.Command = new(raft.AppendEntriesRequest)
	case typeRequestVote:
		rpc.Command = new(raft.RequestVoteRequest)
	case typeRequestPreVote:
		rpc.Command = new(raft.RequestPreVoteRequest)
	case typeTimeoutNow:
		rpc.Command = new(raft.TimeoutNowRequest)
	case typeInstallSnapshot:
		rpc.Command, rpc.Reader = new(raft.InstallSnapshotRequest), &snapshotReader{ctx: ctx, leader: c}
	case typeSnapshotPiece:
		return t.nextPiece(c)
	default:
		return nil, fmt.Errorf("unknown message type %d", m.Type)
	}
	if err := json.Unmarshal(m.Front, rpc.Command); err != nil {
		return nil, err
	}
	t.deliver(ctx, rpc)
	select {
	case response := <-responses:
		if response.Error != nil {
			return nil, response.Error
		}
		return json.Marshal(response.Response)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (t *transport) deliver(ctx context.Context, rpc raft.RPC) {
	if req, ok := rpc.Command.(*raft.AppendEntriesRequest); ok && isHeartbeat(req) {
		if handle := t.heartbeat.Load(); handle != nil && *handle != nil {
			(*handle)(rpc)
			return
		}
	}
	select {
	case t.rpcs <- rpc:
	case <-ctx.Done():
	}
}
