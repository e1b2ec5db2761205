// Package cephping lets a messenger named mon.a answer the stock "ceph ping mon.a",
// which shows that Ceph's own client can complete a handshake with it. It wraps the
// program's Handler, and intercepts only the two message types that the command sends.
package cephping

import (
	"context"
	"encoding/json"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/version"
	"github.com/asyncmsgr/msgr/messenger"
)

// The types of message that the command sends. A program's own must differ.
const (
	typePing      = 2
	typeGetMonMap = 5
)

// Handler answers pings in the given entity's name, and passes other messages
// to next. The Policy for the pinging peer must be lossy.
func Handler(name string, next messenger.Handler) messenger.Handler {
	return func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		switch {
		case m.Type != typePing && m.Type != typeGetMonMap || len(m.Front) > 0 || m.Data.Len() > 0:
			next(ctx, c, m)
		case m.Type == typePing:
			// Neither error leaves anything to do: strings always encode, and the peer may have left.
			text, _ := json.Marshal(struct {
				Name    string `json:"name"`
				Version string `json:"version"`
				Caller  string `json:"caller"`
			}{name, "msgr " + version.String(), c.Peer().String()})
			_ = c.Reply(ctx, m.TID, &messenger.Message{Type: typePing, Version: 1, CompatVersion: 1, Priority: m.Priority, Front: denc.AppendBlob(nil, text)})
		}
	}
}
