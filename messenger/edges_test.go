package messenger_test

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestCallbackThatExitsItsGoroutineEndsOnlyItsConn(t *testing.T) {
	exitAt := func(n uint64) messenger.Handler {
		return func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
			if numberOf(t, m) == n {
				runtime.Goexit()
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	for name, options := range map[string]messenger.Options{
		"on the reader's goroutine": {Handler: exitAt(1)},
		"from the inbox":            {Handler: exitAt(2)},
		"at every event":            {OnEvent: func(context.Context, *messenger.Conn, messenger.Event) { runtime.Goexit() }},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server := start(t, network, hostA, options)
			c := start(t, network, hostB, messenger.Options{}).dial(server)
			settle()
			for n := range uint64(3) {
				_ = c.Send(t.Context(), numbered(n+1, 200<<10)) // it may have ended
			}
			settle()
			wantError(t, name, c.Err(), messenger.ErrPeerClosed)
			if got, left := server.eventNames(), len(server.Dump().Conns); got != "accepted ended" || left != 0 {
				t.Errorf("%s: events %q and %d Conns left, want accepted, ended and none", name, got, left)
			}
			server.wantAtRest()
		})
	}
}

// An errgroup cancels with its first error, and a Handler's context with its Conn's.
func TestCauseOfAContextIsNotTakenForTheOutcome(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, nil, nil)
		c, other := client.dial(server), client.dial(server)
		other.Close()
		refused := other.Send(t.Context(), numbered(1, 1))

		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(refused) })
		_, unanswered := c.Call(ctx, numbered(1, 1))
		wantError(t, "Call", unanswered, messenger.ErrOutcomeUnknown, context.Canceled)
		if errors.Is(unanswered, messenger.ErrNotSent) {
			t.Errorf("a request that was sent is said to be safe to retry: %v", unanswered)
		}

		ctx, cancel = context.WithCancelCause(t.Context())
		cancel(unanswered)
		if err := c.Send(ctx, numbered(1, 1)); !errors.Is(err, messenger.ErrNotSent) || errors.Is(err, messenger.ErrOutcomeUnknown) {
			t.Errorf("got %v, want a match for ErrNotSent alone", err)
		}
		if err := c.Send(other.Context(), numbered(1, 1)); !errors.Is(err, context.Canceled) || errors.Is(err, net.ErrClosed) {
			t.Errorf("got %v, want a cancelled Send on a Conn that is open", err)
		}
	})
}

func TestMessageBeingHandledTakesNoRoomInTheInbox(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const limit = 1 << 20
		var answered atomic.Int32
		server, client := pair(t, network, messenger.Policy{RecvBytes: limit}, func(ctx context.Context, c *messenger.Conn, _ *messenger.Message) {
			if reply, err := c.Call(ctx, numbered(1, 100<<10)); err == nil {
				reply.Release()
				answered.Add(1)
			}
		}, echo)
		sendNumbered(t, client.dial(server), 1, 1, 2*limit)
		if settle(); answered.Load() != 1 {
			t.Errorf("the Handler's Call got no reply, with nothing in the inbox: %+v", server.accepted(0).Dump())
		}
	})
}

// adapting dials sockets that cannot tell whether a write would wait.
type adapting struct{ stack.Stack }

func (a adapting) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	socket, err := a.Stack.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return stack.Adapt(socket, "adapted", nil), nil
}

func TestOurOwnKeepalivesAreNoSignOfLife(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, host := start(t, network, hostA, messenger.Options{}), network.Host(hostB)
		defer host.Close()
		client := start(t, nil, hostB, messenger.Options{Stack: adapting{host}})
		c := client.dial(server)
		network.Stall(hostA, hostB)
		sendNumbered(t, c, 1, 1, 10)
		time.Sleep(3 * time.Second)
		wantFinding(t, client, stack.PeerNotReading, hostA)
		if time.Sleep(30 * time.Second); c.Err() == nil {
			t.Error("the partition was not found")
		}
	})
}

func TestFullInboxDoesNotKeepALosslessConnFromReconnecting(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		atServer, atClient, stuck := &sequence{t: t}, &sequence{t: t}, make(chan struct{})
		server, client := pair(t, network, messenger.Policy{Delivery: messenger.Lossless, RecvBytes: 8 << 10}, atServer.handle,
			func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				<-stuck
				atClient.handle(ctx, c, m)
			})
		c := client.dial(server)
		settle()
		sendNumbered(t, server.accepted(0), 1, 20, 1000)
		settle()
		network.Cut(hostA, hostB)
		sendNumbered(t, c, 1, 1, 10)
		time.Sleep(3 * time.Minute)
		atServer.want(1)
		close(stuck)
		settle()
		atClient.want(20)
	})
}

func TestRetainOfAChangedCopyKeepsWhatTheCopyHas(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{}, echo, nil)
		reply, err := client.dial(server).Call(t.Context(), numbered(1, 10))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Release()
		changed := *reply
		changed.Front = []byte("mine")
		kept := changed.Retain()
		defer kept.Release()
		if clear(changed.Front); string(kept.Front) != "mine" {
			t.Errorf("got %q, want %q", kept.Front, "mine")
		}
	})
}

// A chunk says whether it is still lent.
type chunk struct {
	block stack.Block
	lent  *atomic.Int32
}

func (c *chunk) Recycle() { c.lent.Add(-1) }

// A Handler that echoes passes on slices of read buffers, which count as a few bytes each.
func TestPeerThatWithholdsAcksCannotPinLargeBuffersWithSmallMessages(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server, client := pair(t, network, lossless, seen.handle, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		var lent atomic.Int32
		const count = 1000
		for n := range uint64(count) {
			owner, m := &chunk{lent: &lent}, numbered(n+1, 1+int(n%2)*2000)
			lent.Add(1)
			m.Data[0] = owner.block.Lend(m.Data[0].Bytes(), owner)
			if err := c.Send(t.Context(), m); err != nil {
				t.Fatal(err)
			}
			m.Data.Release()
			time.Sleep(time.Millisecond)
		}
		if got := lent.Load(); got > count/10 {
			t.Errorf("%d buffers are pinned, want only those of the first moments", got)
		}
		network.Resume(hostA, hostB)
		settle()
		seen.want(count)
	})
}

func TestBriefWaitForTheTotalIsNoFinding(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{TotalRecvBytes: 8 << 20,
			Handler: func(context.Context, *messenger.Conn, *messenger.Message) { time.Sleep(500 * time.Millisecond) }})
		client := start(t, network, hostB, messenger.Options{})
		first, second := client.dial(server), client.dial(server)
		time.Sleep(5 * time.Second)
		sendNumbered(t, first, 1, 1, 5<<20)
		settle()
		sendNumbered(t, second, 1, 1, 5<<20)
		settle()
		server.wantCounts(map[string]int64{"msgr_recv_waits": 1})
		wantNoFinding(t, server)
		time.Sleep(2 * time.Second)
	})
}

func TestAbandonedSessionsKeepNoRealPeerOut(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Policy: policy(lossless), MaxConns: 3, Handler: echo})
		staying := start(t, network, hostC, messenger.Options{})
		first := staying.dial(server)
		settle()
		network.Cut(hostA, hostC) // it comes back, and so is not the longest away
		for range 2 {
			gone := start(t, network, hostB, messenger.Options{})
			gone.dial(server)
			crash(network, gone, hostB, hostA)
			settle()
		}
		if _, err := staying.Dial(t.Context(), server.addr); err == nil {
			t.Error("a session gave way before its peer had time to return")
		}
		time.Sleep(5 * time.Second)
		wantEcho(t, staying.dial(server), 10)
		wantEcho(t, first, 10)
		wantError(t, "the longest away", server.accepted(1).Err(), messenger.ErrSessionExpired)
		server.wantCounts(map[string]int64{"msgr_active_connections": 3})
	})
}
