package messenger_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// sized returns a message whose bytes do not matter.
func sized(n int) *messenger.Message { return &messenger.Message{Data: stack.Buffers{payloadOf(0, n)}} }

func untilClosed(_ context.Context, c *messenger.Conn, _ *messenger.Message) { <-c.Context().Done() }

func mustCall(t *testing.T, ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute) // keepalives would keep a hang going
	defer cancel()
	if reply, err := c.Call(ctx, m); err != nil {
		t.Error(err)
	} else {
		reply.Release()
	}
}

// within fails the test if do takes more than limit of the fake clock.
func within(t *testing.T, limit time.Duration, what string, do func()) {
	t.Helper()
	began := time.Now()
	if do(); time.Since(began) > limit {
		t.Errorf("%s took %v, want at most %v", what, time.Since(began), limit)
	}
}

func TestRepliesLargerThanTheirRequestsDoNotDeadlock(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		limits := policy(messenger.Policy{Delivery: messenger.Lossless, SendBytes: 256 << 10, RecvBytes: 256 << 10})
		server := start(t, network, hostA, messenger.Options{Policy: limits, Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(5 * time.Millisecond)
			_ = c.Reply(ctx, m.TID, sized(128<<10)) // the caller sees a failure
		}})
		c := startPeer(t, network, hostB, messenger.Options{Policy: limits}).dial(server)
		var callers sync.WaitGroup
		for range 64 {
			callers.Go(func() { mustCall(t, t.Context(), c, sized(32<<10)) })
		}
		callers.Wait()
	})
}

// Each server's budget is full of requests whose handlers wait for the other.
func TestServersThatForwardToEachOtherDoNotDeadlock(t *testing.T) {
	const clients, size = 6, 1 << 20
	for hops := range uint16(3) {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			var servers [2]*node
			var onward [2][3]*messenger.Conn // by server, and by the hops left
			for i, host := range []string{hostA, hostB} {
				servers[i] = start(t, network, host, messenger.Options{
					TotalRecvBytes: 3 * size, TotalSendBytes: 3 * size,
					Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
						if time.Sleep(10 * time.Millisecond); m.Type > 0 {
							mustCall(t, ctx, onward[i][m.Type-1], &messenger.Message{Type: m.Type - 1, Data: m.Data})
						}
						echo(ctx, c, m)
					},
				})
			}
			client := start(t, network, hostC, messenger.Options{})
			for i := range 6 {
				onward[i%2][i/2] = servers[i%2].dial(servers[1-i%2])
			}
			var callers sync.WaitGroup
			for i := range 2 * clients {
				c := client.dial(servers[i%2])
				callers.Go(func() { mustCall(t, t.Context(), c, &messenger.Message{Type: hops + 1, Data: sized(size).Data}) })
			}
			within(t, time.Minute, "the calls", callers.Wait)
		})
	}
}

func TestRepliesPassAFullInbox(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{Delivery: messenger.Lossless, SendBytes: 64 << 10, RecvBytes: 64 << 10}, untilClosed, echo)
		c := client.dial(server)
		go flood(t.Context(), c)
		time.Sleep(time.Second)
		within(t, time.Millisecond, "a call against the flood", func() { wantEcho(t, server.accepted(0), 1<<20) })
		if time.Sleep(10 * time.Minute); c.Err() != nil || !server.accepted(0).Dump().ReadPaused {
			t.Errorf("a slow Handler gave %v, want a Conn that is open and held back", c.Err())
		}
	})
}

func TestLargeMessageGetsItsTurnAtABusyTotal(t *testing.T) {
	const total = 4 << 20
	for name, tt := range map[string]struct {
		send, recv int
		hiccup     time.Duration
	}{
		"to send":                        {total, 0, 0},
		"to receive":                     {0, total, 0},
		"after all had stood for a time": {0, total, time.Second},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			var resumes atomic.Int64
			server := start(t, network, hostA, messenger.Options{
				TotalRecvBytes: tt.recv, Policy: policy(messenger.Policy{RecvBytes: 2 << 20}),
				Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
					if m.IsCall() {
						_ = c.Reply(ctx, m.TID, sized(0)) // the caller sees a failure
					}
					time.Sleep(max(20*time.Millisecond, time.Until(time.Unix(0, resumes.Load()))))
				},
			})
			client := start(t, network, hostB, messenger.Options{TotalSendBytes: tt.send, Policy: policy(messenger.Policy{SendBytes: 2 << 20})})
			for range 4 {
				go flood(t.Context(), client.dial(server))
			}
			time.Sleep(time.Second)
			resumes.Store(time.Now().Add(tt.hiccup).UnixNano())
			within(t, 15*time.Second, name, func() { mustCall(t, t.Context(), client.dial(server), sized(3<<20)) })
			server.Close()
			time.Sleep(time.Second)
		})
	}
}

func TestSendThatCannotFitHoldsUpNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		client := start(t, network, hostB, messenger.Options{TotalSendBytes: 4 << 20})
		stuck := client.dial(start(t, network, hostA, messenger.Options{Handler: untilClosed, Policy: policy(messenger.Policy{RecvBytes: 1})}))
		healthy := start(t, network, hostC, messenger.Options{Handler: echo})
		sendNumbered(t, stuck, 1, 2, 1)
		sendNumbered(t, stuck, 3, 3, 2<<20)

		same, other := client.dial(healthy), client.dial(healthy)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		go func() { wantError(t, "the large Send", same.Send(ctx, sized(3<<20)), messenger.ErrNotSent) }()
		settle()
		within(t, time.Second, "a call on another Conn", func() { wantEcho(t, other, 512<<10) })
		within(t, 5*time.Second, "a call behind it", func() { wantEcho(t, same, 512<<10) })
	})
}

func TestSendersAreServedInTheOrderThatTheyCame(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server, client := pair(t, network, messenger.Policy{Delivery: messenger.Lossless, SendBytes: 1}, seen.handle, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		for n := range uint64(50) {
			go sendNumbered(t, c, n+1, n+1, int(n%3)*100<<10)
			time.Sleep(time.Millisecond)
		}
		network.Resume(hostA, hostB)
		settle()
		seen.want(50)
	})
}

func TestIdlePeerGivesItsWindowBack(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		server := start(t, network, hostA, messenger.Options{})
		sendNumbered(t, startPeer(t, network, hostB, messenger.Options{}).dial(server), 1, 8, 1<<20)
		if settle(); server.count("msgr_recv_budget_bytes") == 0 {
			t.Error("the window never grew")
		}
		time.Sleep(time.Second)
		server.wantCounts(map[string]int64{"msgr_recv_budget_bytes": 0})
	})
}

func TestOnlyByPriorityLetsAMessagePass(t *testing.T) {
	for name, tt := range map[string]struct {
		sender, receiver bool
		size             int
		want             []uint16
	}{
		"neither end":            {false, false, 1 << 20, []uint16{1, 2, 3, 4, 5, 6}},
		"in the sender's queue":  {true, false, 1 << 20, []uint16{4, 6, 5, 1, 2, 3}},
		"in the receiver's, too": {false, true, 10, []uint16{1, 4, 6, 5, 2, 3}},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			var mu sync.Mutex
			var got []uint16
			server := start(t, network, hostA, messenger.Options{
				Policy: policy(messenger.Policy{ByPriority: tt.receiver}),
				Handler: func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
					numberOf(t, m)
					time.Sleep(10 * time.Millisecond)
					mu.Lock()
					defer mu.Unlock()
					got = append(got, m.Type)
				},
			})
			c := start(t, network, hostB, messenger.Options{Policy: policy(messenger.Policy{ByPriority: tt.sender})}).dial(server)
			settle()
			network.Stall(hostA, hostB)
			for i, priority := range []uint16{0, 0, 0, 9, 5, 9} {
				m := numbered(uint64(i), tt.size)
				m.Type, m.Priority = uint16(i+1), priority
				if err := c.Send(t.Context(), m); err != nil {
					t.Fatal(err)
				}
			}
			settle()
			network.Resume(hostA, hostB)
			settle()
			mu.Lock()
			defer mu.Unlock()
			if !slices.Equal(got, tt.want) {
				t.Errorf("%s: the order is %v, want %v", name, got, tt.want)
			}
		})
	}
}

// The link carries 64 KiB each millisecond, so the bulk takes nearly 400.
func TestSmallCallPassesBulkInBothDirections(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{ByPriority: true, SendBytes: 8 << 20}, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			_ = c.Reply(ctx, m.TID, &messenger.Message{Data: m.Data}) // with no Priority of its own
		}, nil)
		c := client.dial(server)
		network.Delay(hostA, hostB, time.Millisecond)
		var bulk sync.WaitGroup
		for range 8 {
			bulk.Go(func() { mustCall(t, t.Context(), c, sized(3<<20)) })
		}
		for range 5 {
			time.Sleep(20 * time.Millisecond)
			within(t, 40*time.Millisecond, "a small call", func() { mustCall(t, t.Context(), c, &messenger.Message{Priority: 1}) })
		}
		bulk.Wait()
	})
}

func TestCancelledCallIsTakenBackUnlessItHasBegunToLeave(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		var ran atomic.Int32
		server := startPeer(t, network, hostA, messenger.Options{Handler: func(context.Context, *messenger.Conn, *messenger.Message) { ran.Add(1) }})
		c := start(t, network, hostB, messenger.Options{}).dial(server)
		network.Stall(hostA, hostB)
		for i, size := range []int{1 << 20, 1 << 20, 10, 20 << 10} {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
			_, err := c.Call(ctx, sized(size))
			if cancel(); errors.Is(err, messenger.ErrNotSent) != (i > 0) {
				t.Errorf("call %d: got %v, want ErrNotSent for all but the first", i, err)
			}
		}
		network.Resume(hostA, hostB)
		if err := c.Flush(t.Context()); err != nil {
			t.Error(err)
		}
		if settle(); ran.Load() != 1 {
			t.Errorf("%d requests ran, want 1", ran.Load())
		}
	})
}

func TestMessageTooLargeForThePeerFailsAlone(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		replied := make(chan error, 1)
		server := start(t, network, hostA, messenger.Options{
			Policy: policy(messenger.Policy{MaxMessage: 2000}),
			Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				replied <- c.Reply(ctx, m.TID, sized(int(m.Type)))
			},
		})
		c := start(t, network, hostB, messenger.Options{Policy: policy(messenger.Policy{MaxMessage: 1000})}).dial(server)
		_, err := c.Call(t.Context(), &messenger.Message{Type: 1001})
		wantError(t, "the Call", err, messenger.ErrTooLarge, messenger.ErrOutcomeUnknown)
		wantError(t, "its Reply", <-replied, messenger.ErrTooLarge, messenger.ErrNotSent)
		_, err = server.accepted(0).Call(t.Context(), sized(1001))
		wantError(t, "a large request", err, messenger.ErrTooLarge, messenger.ErrNotSent)
		mustCall(t, t.Context(), c, &messenger.Message{Type: 1000})
	})
}

func TestBacklogOfTinyMessagesSurvivesCutsAtAnyPoint(t *testing.T) {
	const messages = 2000
	for at := int64(1); at < 200<<10; at *= 3 {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			seen := &sequence{t: t}
			server, client := pair(t, network, lossless, seen.handle, nil)
			c := client.dial(server)
			network.Stall(hostA, hostB)
			for n := range uint64(messages) {
				sendNumbered(t, c, n+1, n+1, int(n%50))
			}
			network.CutAfter(hostB, hostA, at)
			network.Resume(hostA, hostB)
			if err := c.Flush(t.Context()); err != nil {
				t.Error(err)
			}
			settle()
			seen.want(messages)
		})
	}
}
