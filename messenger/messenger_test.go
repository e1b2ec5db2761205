package messenger_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// simulate runs test on an in-memory network, under a fake clock.
func simulate(t *testing.T, test func(t *testing.T, network *stacktest.Network)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, stacktest.NewNetwork(0)) })
}

// settle lets all that is under way finish, hand-offs included.
func settle() {
	time.Sleep(100 * time.Millisecond)
	synctest.Wait()
}

func wantError(t *testing.T, what string, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("%s: got %v, want a match for %q", what, err, target)
		}
	}
}

func TestEveryFieldAndSizeCrossesTCP(t *testing.T) {
	for name, options := range map[string]messenger.Options{
		"lossy":    {},
		"lossless": {Policy: delivery(messenger.Lossless)},
		"msgr2.0":  {Security: messenger.Security{Msgr20: true}},
	} {
		t.Run(name, func(t *testing.T) {
			client := start(t, nil, "127.0.0.1", options)
			options.Handler = echo
			c := client.dial(start(t, nil, "127.0.0.1", options))
			for _, size := range []int{0, 1, 1024, 1025, 16 << 10, 64 << 10, 64<<10 + 1, 1 << 20, 20<<20 + 1} {
				data := pattern(7, size)
				allocated := c.Alloc(size / 2)
				copy(allocated.Bytes(), data)
				req := &messenger.Message{
					Type: 1, Version: 2, CompatVersion: 3, Priority: 4, Front: data[:size/3], Middle: data[:size/5],
					Data: stack.Buffers{allocated, stack.Borrow(data[size/2:])},
				}
				got, err := c.Call(t.Context(), req)
				allocated.Release()
				if err != nil {
					t.Fatal(err)
				}
				if got.Type != 1 || got.Version != 2 || got.CompatVersion != 3 || got.Priority != 4 ||
					!bytes.Equal(got.Front, req.Front) || !bytes.Equal(got.Middle, req.Middle) || !bytes.Equal(got.Data.AppendTo(nil), data) {
					t.Errorf("the echo of %d bytes differs", size)
				}
				got.Release()
			}
		})
	}
}

func TestCountersAreExact(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server, client := start(t, network, hostA, messenger.Options{Handler: seen.handle}), start(t, network, hostB, messenger.Options{})
		c := client.dial(server)
		sendNumbered(t, c, 1, 10, 100)
		settle()
		const frame = 32 + 41 + 4 + 8 + 100 + 13
		client.wantCounts(map[string]int64{"msgr_send_messages": 10, "msgr_send_bytes": 10 * frame, "msgr_recv_messages": 0, "msgr_active_connections": 1})
		server.wantCounts(map[string]int64{"msgr_recv_messages": 10, "msgr_recv_bytes": 10 * frame, "msgr_send_messages": 0, "msgr_created_connections": 1})
		c.Close()
		settle()
		server.wantCounts(map[string]int64{"msgr_faults": 0, "msgr_failed_handshakes": 0})
		server.wantAtRest()
		client.wantAtRest()
		if got, want := server.eventNames(), "accepted ended"; got != want {
			t.Errorf("events: %s, want %s", got, want)
		}
		wantError(t, "the peer's Conn", server.accepted(0).Err(), messenger.ErrPeerClosed, net.ErrClosed)
	})
}

func TestBorrowedMemoryIsFreeWhenSendReturns(t *testing.T) {
	for _, d := range []messenger.Delivery{messenger.Lossy, messenger.Lossless} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			seen := &sequence{t: t}
			server := start(t, network, hostA, messenger.Options{Handler: seen.handle, Policy: delivery(d)})
			c := start(t, network, hostB, messenger.Options{Policy: delivery(d)}).dial(server)
			network.Stall(hostA, hostB)
			for i, size := range []int{10, 20 << 10, 3 << 20, 10, 20 << 10} {
				m := numbered(uint64(i+1), size)
				if err := c.Send(t.Context(), m); err != nil {
					t.Fatal(err)
				}
				clear(m.Front)
				clear(m.Data[0].Bytes())
			}
			network.Resume(hostA, hostB)
			settle()
			seen.want(5)
		})
	}
}

// A tracked block counts how often it is recycled.
type tracked struct {
	stack.Block
	recycled chan struct{}
}

func (b *tracked) Recycle() { b.recycled <- struct{}{} }

func TestCountedBufferIsRecycledOnceOnEveryPath(t *testing.T) {
	for name, end := range map[string]func(*stacktest.Network, *node, *messenger.Conn){
		"delivered":        func(n *stacktest.Network, _ *node, _ *messenger.Conn) { n.Resume(hostA, hostB) },
		"link cut":         func(n *stacktest.Network, _ *node, _ *messenger.Conn) { n.Cut(hostA, hostB) },
		"Conn closed":      func(_ *stacktest.Network, _ *node, c *messenger.Conn) { c.Close() },
		"Messenger closed": func(_ *stacktest.Network, n *node, _ *messenger.Conn) { n.Close() },
		"timed out":        func(*stacktest.Network, *node, *messenger.Conn) {},
	} {
		for _, d := range []messenger.Delivery{messenger.Lossy, messenger.Lossless} {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				client := start(t, network, hostB, messenger.Options{Policy: delivery(d)})
				c := client.dial(start(t, network, hostA, messenger.Options{Policy: delivery(d)}))
				network.Stall(hostA, hostB)
				block := &tracked{recycled: make(chan struct{}, 8)}
				b := block.Lend(make([]byte, 1<<20), block)
				for range 3 {
					if err := c.Send(t.Context(), &messenger.Message{Data: stack.Buffers{b}}); err != nil {
						t.Fatal(err)
					}
				}
				b.Release()
				if settle(); len(block.recycled) != 0 {
					t.Errorf("%s: recycled while still queued", name)
				}
				end(network, client, c)
				if time.Sleep(5 * time.Minute); len(block.recycled) != 1 {
					t.Errorf("%s, delivery %d: recycled %d times, want 1", name, d, len(block.recycled))
				}
			})
		}
	}
}

func TestRetainedMessageOutlivesTheMessenger(t *testing.T) {
	kept := make(chan *messenger.Message, 100)
	server := start(t, nil, "127.0.0.1", messenger.Options{Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		kept <- m.Retain()
	}})
	sendNumbered(t, start(t, nil, "127.0.0.1", messenger.Options{}).dial(server), 1, 100, 3000)
	var messages []*messenger.Message
	for range 100 {
		messages = append(messages, <-kept)
	}
	server.Close()
	for i, m := range messages {
		if got := numberOf(t, m); got != uint64(i+1) {
			t.Errorf("message %d became %d", i+1, got)
		}
		m.Release()
	}
}

func TestRetainCopiesAMessageOfOnesOwn(t *testing.T) {
	own := numbered(9, 50)
	kept := own.Retain()
	clear(own.Front)
	clear(own.Data[0].Bytes())
	if got := numberOf(t, kept); got != 9 {
		t.Errorf("got message %d, want 9", got)
	}
	kept.Release()
	defer func() {
		if recover() == nil {
			t.Error("a second Release did not panic")
		}
	}()
	kept.Release()
}

func TestBothEndsCallAtOnceFromHandlersToo(t *testing.T) {
	const ask, askBack = 1, 2
	handler := func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if m.Type == askBack {
			back, err := c.Call(ctx, &messenger.Message{Type: ask, Front: m.Front})
			if err != nil {
				t.Error(err)
				return
			}
			defer back.Release()
		}
		echo(ctx, c, m)
	}
	server := start(t, nil, "127.0.0.1", messenger.Options{Handler: handler})
	dialed := start(t, nil, "127.0.0.1", messenger.Options{Handler: handler}).dial(server)
	call := func(c *messenger.Conn, kind uint16, n uint64) {
		req := numbered(n, 64)
		req.Type = kind
		reply, err := c.Call(t.Context(), req)
		if err != nil {
			t.Error(err)
			return
		}
		defer reply.Release()
		if got := numberOf(t, reply); got != n {
			t.Errorf("call %d got the reply to %d", n, got)
		}
	}
	call(dialed, ask, 0)
	var callers sync.WaitGroup
	for i := range uint64(8) {
		// Only one end's handler calls back: two that wait for each other could never finish.
		for c, kind := range map[*messenger.Conn]uint16{dialed: askBack, server.accepted(0): ask} {
			callers.Go(func() {
				for n := range uint64(200) {
					call(c, kind, i<<32|uint64(kind)<<16|n)
				}
			})
		}
	}
	callers.Wait()
}

func TestBlockedHandlerStopsNothingElse(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		release, seen := make(chan struct{}), &sequence{t: t}
		replies := &sequence{t: t}
		server := start(t, network, hostA, messenger.Options{Policy: delivery(messenger.Lossless), Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			seen.handle(ctx, c, m)
			if echo(ctx, c, m); seen.count() == 2 {
				<-release
			}
		}})
		client := start(t, network, hostB, messenger.Options{Policy: delivery(messenger.Lossless), Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if m.TID != 0 {
				echo(ctx, c, m)
				return
			}
			replies.handle(ctx, c, m)
		}})
		c := client.dial(server)
		settle()
		network.Stall(hostA, hostB) // so that all five are read in one batch
		sendNumbered(t, c, 1, 5, 10)
		settle()
		network.Resume(hostA, hostB)
		if err := c.Flush(t.Context()); err != nil {
			t.Errorf("acks stopped: %v", err)
		}
		settle()
		replies.want(2) // those held back for the batch have left
		if reply, err := server.accepted(0).Call(t.Context(), numbered(0, 0)); err != nil {
			t.Errorf("replies stopped: %v", err)
		} else {
			reply.Release()
		}
		time.Sleep(10 * time.Minute)
		server.wantCounts(map[string]int64{"msgr_faults": 0, "msgr_inbox_messages": 3})
		close(release)
		settle()
		replies.want(5)
	})
}

func TestErrorsTellNotSentFromOutcomeUnknown(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(time.Second)
			echo(ctx, c, m)
		}})
		client := start(t, network, hostB, messenger.Options{Policy: policy(messenger.Policy{MaxMessage: 100})})
		c := client.dial(server)
		wantError(t, "over the limit", c.Send(t.Context(), numbered(1, 93)), messenger.ErrNotSent, messenger.ErrTooLarge)
		wantError(t, "Call's TID", c.Send(t.Context(), &messenger.Message{TID: 1 << 63}), messenger.ErrNotSent)
		wantError(t, "our own TID", c.Reply(t.Context(), 1<<63|1, &messenger.Message{}), messenger.ErrNotSent)

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := c.Call(ctx, numbered(1, 92))
		wantError(t, "a late reply", err, messenger.ErrOutcomeUnknown, context.DeadlineExceeded)
		_, err = c.Call(ctx, numbered(1, 0))
		wantError(t, "an ended context", err, messenger.ErrNotSent, context.DeadlineExceeded)
		time.Sleep(2 * time.Second)
		client.wantCounts(map[string]int64{"msgr_dropped_messages": 1, "msgr_send_messages": 1})

		time.AfterFunc(time.Millisecond, func() { network.Cut(hostA, hostB) })
		_, err = c.Call(t.Context(), numbered(1, 0))
		wantError(t, "a cut", err, messenger.ErrOutcomeUnknown, net.ErrClosed)
		wantError(t, "an ended Conn", c.Send(t.Context(), numbered(1, 0)), messenger.ErrNotSent, net.ErrClosed)
		time.Sleep(2 * time.Second)
	})
}

func TestWhatWasSentBeforeCloseArrives(t *testing.T) {
	seen, ended := &sequence{t: t}, make(chan struct{})
	server := start(t, nil, "127.0.0.1", messenger.Options{
		Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			seen.handle(ctx, c, m)
			echo(ctx, c, m) // input that the closing end has not read
		},
		OnEvent: func(_ context.Context, _ *messenger.Conn, e messenger.Event) {
			if e == messenger.Ended {
				close(ended)
			}
		},
	})
	c := start(t, nil, "127.0.0.1", messenger.Options{}).dial(server)
	sendNumbered(t, c, 1, 1000, 5000)
	c.Close()
	<-ended
	seen.want(1000)
}

func TestCloseIsIdempotentAndSafeFromAHandler(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		servers := make(chan *node, 1)
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			echo(ctx, c, m)
			self := <-servers
			for range 2 {
				c.Close()
				self.Close()
			}
		}})
		servers <- server
		client := start(t, network, hostB, messenger.Options{})
		c := client.dial(server)
		reply, err := c.Call(t.Context(), numbered(1, 0))
		if err != nil {
			t.Fatal(err)
		}
		reply.Release()
		settle()
		wantError(t, "the Conn", c.Err(), messenger.ErrPeerClosed)
		_, err = server.Dial(t.Context(), client.addr)
		wantError(t, "Dial after Close", err, net.ErrClosed)
		_, err = server.Listen(t.Context(), hostA+":0")
		wantError(t, "Listen after Close", err, net.ErrClosed)
	})
}

func TestBadOptionsAreNamed(t *testing.T) {
	for want, options := range map[string]messenger.Options{
		"MaxConns": {MaxConns: -1},
		"oops":     {Name: "oops.1"},
		"IP:PORT":  {Advertise: "here"},
		"kerberos": {Security: messenger.Security{DialAuth: []messenger.Auth{"kerberos"}}},
		"at most":  {Faults: messenger.Faults{DelayProbability: 2}},
	} {
		if _, err := messenger.New(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestDialSaysWhatIsWrong(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{})
		full := start(t, network, hostC, messenger.Options{MaxConns: 1, Policy: delivery(messenger.Lossless)})
		client := start(t, network, hostB, messenger.Options{Policy: delivery(messenger.LosslessPeer)})
		server.dial(full)
		for addr, want := range map[string]string{
			server.addr:                "grants only a lossy",
			full.addr:                  "raise it (ms_max_connections)",
			client.addr:                "cannot dial itself",
			hostA + ":1":               "refused",
			"v1:" + server.addr:        "msgr1",
			"v2:" + server.addr + "/x": "nonce",
		} {
			if _, err := client.Dial(t.Context(), addr); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want an error with %q", addr, err, want)
			}
		}
		if got := full.logged("MaxConns is 1"); got != 1 {
			t.Errorf("the full listener logged %d lines, want 1", got)
		}
		network.Stall(hostA, hostB)
		_, err := client.Dial(t.Context(), server.addr)
		wantError(t, "a silent host", err, context.DeadlineExceeded)
	})
}
