package messenger_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// watcherDelay is the longest that anything waits because a lone caller reads for itself.
const watcherDelay = 2 * time.Millisecond

const ignored = 1 // the Type of a request that gets no reply

// withLoneCaller runs test on a Conn whose next Call reads its own reply.
func withLoneCaller(t *testing.T, options messenger.Options, test func(t *testing.T, client, server *node, c *messenger.Conn, network *stacktest.Network)) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Policy: options.Policy, Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if m.Type != ignored {
				echo(ctx, c, m)
			}
		}})
		client := start(t, network, hostB, options)
		c := client.dial(server)
		for range 20 {
			mustCall(t, t.Context(), c, sized(1))
		}
		if !messenger.ReadingIsVacant(c) {
			t.Fatal("the Conn still has a reader of its own")
		}
		test(t, client, server, c, network)
	})
}

func TestLoneCallerIsCancelledPromptly(t *testing.T) {
	for _, patience := range []time.Duration{10 * time.Microsecond, 1500 * time.Microsecond, time.Second} {
		withLoneCaller(t, messenger.Options{}, func(t *testing.T, _, _ *node, c *messenger.Conn, _ *stacktest.Network) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			within(t, max(patience, watcherDelay), "the Call", func() {
				_, err := c.Call(ctx, &messenger.Message{Type: ignored})
				wantError(t, "the Call", err, context.DeadlineExceeded)
			})
			mustCall(t, t.Context(), c, sized(1))
		})
	}
}

func TestLoneCallerEndsWithItsConn(t *testing.T) {
	for name, end := range map[string]func(client, server *node, c *messenger.Conn, network *stacktest.Network){
		"Close":             func(_, _ *node, c *messenger.Conn, n *stacktest.Network) { n.Stall(hostA, hostB); c.Close() },
		"Messenger's Close": func(client, _ *node, _ *messenger.Conn, _ *stacktest.Network) { client.Close() },
		"the peer's Close":  func(_, server *node, _ *messenger.Conn, _ *stacktest.Network) { server.Close() },
		"a cut":             func(_, _ *node, _ *messenger.Conn, n *stacktest.Network) { n.Cut(hostA, hostB) },
	} {
		t.Run(name, func(t *testing.T) {
			withLoneCaller(t, messenger.Options{}, func(t *testing.T, client, server *node, c *messenger.Conn, network *stacktest.Network) {
				time.AfterFunc(time.Microsecond, func() { end(client, server, c, network) })
				within(t, time.Microsecond, "the Call", func() {
					_, err := c.Call(t.Context(), &messenger.Message{Type: ignored})
					wantError(t, "the Call", err, net.ErrClosed)
				})
			})
		})
	}
}

func TestPeersRequestIsReadWhenNobodyCalls(t *testing.T) {
	handled := 0
	count := func(ctx context.Context, c *messenger.Conn, m *messenger.Message) { handled++; echo(ctx, c, m) }
	withLoneCaller(t, messenger.Options{Handler: count}, func(t *testing.T, _, server *node, c *messenger.Conn, _ *stacktest.Network) {
		within(t, watcherDelay, "the first request", func() { mustCall(t, t.Context(), server.accepted(0), sized(1)) })
		for range 20 {
			mustCall(t, t.Context(), c, sized(1))
		}
		within(t, 0, "a later one", func() { mustCall(t, t.Context(), server.accepted(0), sized(1)) })
		if handled != 2 {
			t.Errorf("%d requests were handled", handled)
		}
	})
}

func TestHandlerNeverRunsOnACallersGoroutine(t *testing.T) {
	withLoneCaller(t, messenger.Options{Handler: untilClosed}, func(t *testing.T, _, server *node, c *messenger.Conn, _ *stacktest.Network) {
		sendNumbered(t, server.accepted(0), 1, 1, 1)
		within(t, 0, "the Call", func() { mustCall(t, t.Context(), c, sized(1)) })
		if settle(); !c.Dump().HandlerRunning {
			t.Error("the request was not handled")
		}
	})
}

func TestSendAndFlushAfterLoneCallsDoNotWait(t *testing.T) {
	withLoneCaller(t, messenger.Options{Policy: policy(lossless)}, func(t *testing.T, _, _ *node, c *messenger.Conn, _ *stacktest.Network) {
		within(t, 0, "a large Send and its Flush", func() {
			m := sized(1 << 20)
			m.Type = ignored
			if err := errors.Join(c.Send(t.Context(), m), c.Flush(t.Context())); err != nil {
				t.Error(err)
			}
		})
	})
}

func TestOtherCallersPassALoneOne(t *testing.T) {
	withLoneCaller(t, messenger.Options{}, func(t *testing.T, _, _ *node, c *messenger.Conn, _ *stacktest.Network) {
		go c.Call(t.Context(), &messenger.Message{Type: ignored}) //nolint:errcheck // it ends with the test
		time.Sleep(time.Microsecond)
		within(t, 0, "the Calls", func() {
			for range 20 {
				mustCall(t, t.Context(), c, sized(300<<10))
			}
		})
	})
}
