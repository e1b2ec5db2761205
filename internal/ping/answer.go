package ping

import (
	"context"

	"github.com/asyncmsgr/msgr/messenger"
)

// The types of a ping. Programs number their own messages from 0, so only a
// monitor is sent Ceph's; a real one would hang up on ours.
const (
	typePing     = 0x7b10
	typeCephPing = 2
)

func typeFor(peer messenger.Peer) uint16 {
	if peer.Type == "mon" {
		return typeCephPing
	}
	return typePing
}

// Handler answers each ping with an empty message, and passes other messages to next.
func Handler(next messenger.Handler) messenger.Handler {
	return func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if m.Type != typePing && m.Type != typeCephPing {
			next(ctx, c, m)
			return
		}
		_ = c.Reply(ctx, m.TID, &messenger.Message{Type: m.Type}) // fails only if the peer has left
	}
}

// hear takes a reply of any type, since a program that does not know pings may still send an error.
func (p *probe) hear(ctx context.Context, _ *messenger.Conn, m *messenger.Message) {
	if m.TID == 0 && m.Type != typeCephPing {
		return
	}
	select {
	case p.answers <- m.TID:
	case <-ctx.Done():
	}
}
