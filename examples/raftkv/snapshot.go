package main

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/asyncmsgr/msgr/messenger"
)

const pieceSize = 1 << 20

// InstallSnapshot is one Call on a Conn of its own. While it waits, the
// follower calls back on that Conn for each piece, so neither holds the whole.
func (t *transport) InstallSnapshot(_ raft.ServerID, target raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(2+req.Size/pieceSize)*rpcTimeout)
	defer cancel()
	c, err := t.messenger.Dial(ctx, t.addrs[string(target)])
	if err != nil {
		return err
	}
	defer c.Close()

	t.mu.Lock()
	t.snapshots[c] = data
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.snapshots, c)
	}()
	return callJSON(ctx, c, typeInstallSnapshot, req, resp)
}

// nextPiece is empty at the snapshot's end.
func (t *transport) nextPiece(c *messenger.Conn) ([]byte, error) {
	t.mu.Lock()
	data := t.snapshots[c]
	t.mu.Unlock()
	if data == nil {
		return nil, errors.New("no snapshot is being sent on this connection")
	}
	return io.ReadAll(io.LimitReader(data, pieceSize))
}

// A snapshotReader is the follower's end.
type snapshotReader struct {
	ctx    context.Context
	leader *messenger.Conn
	piece  []byte
	err    error
}

func (r *snapshotReader) Read(p []byte) (int, error) {
	if len(r.piece) == 0 && r.err == nil {
		ctx, cancel := context.WithTimeout(r.ctx, rpcTimeout)
		defer cancel()
		r.piece, r.err = call(ctx, r.leader, &messenger.Message{Type: typeSnapshotPiece})
		if len(r.piece) == 0 && r.err == nil {
			r.err = io.EOF
		}
	}
	n := copy(p, r.piece)
	r.piece = r.piece[n:]
	return n, r.err
}
