package router_test

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/router"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func lossless(t *testing.T, s stack.Stack, handler messenger.Handler) *messenger.Messenger {
	t.Helper()
	m, err := messenger.New(messenger.Options{
		Stack: s, Handler: handler, Logger: slog.New(slog.DiscardHandler),
		Policy: func(messenger.Peer) messenger.Policy { return messenger.Policy{Delivery: messenger.Lossless} },
	})
	must(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

// outliveRouter sends messages small and large through the first of two
// routers, closes it halfway, and checks that each arrives once, in order.
// It returns what the second router then shows of the stream.
func outliveRouter(t *testing.T, client, server stack.Stack, listen string, first, second *router.Server) router.StreamDump {
	const count = 60
	payload := func(tid uint64) []byte { return pattern([]int{1, 5000, 300_000}[tid%3]) }
	var handled atomic.Uint64
	addr, err := lossless(t, server, func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		if want := handled.Add(1); m.TID != want || !bytes.Equal(m.Data.AppendTo(nil), payload(want)) {
			t.Errorf("got message %d of %d bytes, want message %d intact", m.TID, m.Data.Len(), want)
		}
		if m.TID == count/3 {
			first.Close()
		}
	}).Listen(t.Context(), listen)
	must(t, err)

	c, err := lossless(t, through(t, client, first.Addr().String(), second.Addr().String()), nil).Dial(t.Context(), addr.String())
	must(t, err)
	for tid := uint64(1); tid <= count; tid++ {
		must(t, c.Send(t.Context(), &messenger.Message{TID: tid, Data: stack.Buffers{stack.Borrow(payload(tid))}}))
	}
	must(t, c.Flush(t.Context()))
	testenv.Eventually(t, "every message, and a socket through the second router", func() bool {
		return handled.Load() == count && c.Dump().Socket.Router == second.Addr().String()
	})
	return second.Dump().Peers[0].Streams[0]
}

func TestSessionOutlivesItsRouter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := stacktest.NewNetwork(0)
		n.Stall(clientIP, serverIP)
		first := startRouter(t, routerAddr, router.Options{Stack: n.Host(routerIP), Allow: rules(t, serverAddr)})
		second := startRouter(t, spareAddr, router.Options{Stack: n.Host(spareIP), Allow: rules(t, serverAddr)})
		outliveRouter(t, n.Host(clientIP), n.Host(serverIP), serverAddr, first, second)
	})
}
