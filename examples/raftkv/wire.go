package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/asyncmsgr/msgr/messenger"
)

// The values of Message.Type. Raft's requests and responses are JSON, in Front.
const (
	typeOK    uint16 = iota + 1
	typeError        // Front is the text
	typeAppendEntries
	typeRequestVote
	typeRequestPreVote
	typeTimeoutNow
	typeInstallSnapshot
	typeSnapshotPiece // from a follower to the leader
	typePut           // Front is the key, and Middle the value
	typeGet           // Front is the key
)

// call returns the Front of the reply, or the error that the peer answered with.
func call(ctx context.Context, c *messenger.Conn, request *messenger.Message) ([]byte, error) {
	reply, err := c.Call(ctx, request)
	if err != nil {
		return nil, err
	}
	defer reply.Release()
	if reply.Type != typeOK {
		return nil, errors.New(string(reply.Front))
	}
	return append([]byte(nil), reply.Front...), nil // Front is good only until Release
}

// answering turns a function into a Handler that replies with its result or error, in
// the form that call expects.
func answering(answer func(context.Context, *messenger.Conn, *messenger.Message) ([]byte, error)) messenger.Handler {
	return func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		result, err := answer(ctx, c, m)
		reply := &messenger.Message{Type: typeOK, Front: result}
		if err != nil {
			reply = &messenger.Message{Type: typeError, Front: []byte(err.Error())}
		}
		if err := c.Reply(ctx, m.TID, reply); err != nil {
			slog.Debug("no reply sent; the caller will retry", "error", err)
		}
	}
}
