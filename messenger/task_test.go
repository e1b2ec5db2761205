package messenger_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

type taskFunc func()

func (f taskFunc) Run() { f() }

func TestATaskThatDoesNotReturnHoldsUpNoMessage(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const blocks, exits, replies = 1, 2, 3
		unblock := make(chan struct{})
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			kind, tid := m.Type, m.TID
			inline.ConnOf(ctx).Then(taskFunc(func() {
				switch kind {
				case blocks:
					<-unblock
				case exits:
					runtime.Goexit()
				case replies:
					if err := c.Reply(ctx, tid, &messenger.Message{}); err != nil {
						t.Error(err)
					}
				}
			}))
		}})
		c := start(t, network, hostB, messenger.Options{}).dial(server)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for i, kind := range []uint16{blocks, blocks, exits, blocks, replies, replies} {
			if i == 4 {
				close(unblock) // the old readers return, and must not read again
			}
			if kind != replies {
				if err := c.Send(ctx, &messenger.Message{Type: kind}); err != nil {
					t.Fatal(err)
				}
			}
			reply, err := c.Call(ctx, &messenger.Message{Type: replies})
			if err != nil {
				t.Fatalf("call %d: %v", i, err)
			}
			reply.Release()
		}
		server.wantCounts(map[string]int64{"msgr_handler_handoffs": 4})
	})
}
