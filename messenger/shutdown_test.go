package messenger_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func shutDown(t *testing.T, n *node) {
	t.Helper()
	if err := n.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
}

func shutDownWithin(t *testing.T, n *node, limit time.Duration) *messenger.ShutdownError {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	report, ok := errors.AsType[*messenger.ShutdownError](n.Shutdown(ctx))
	if !ok {
		t.Fatal("Shutdown reported nothing")
	}
	return report
}

func TestShutdownAnswersEveryRequestThatRan(t *testing.T) {
	for name, answer := range map[string]messenger.Handler{
		"from the Handler": func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(3 * time.Millisecond)
			echo(ctx, c, m)
		},
		"retained": func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			kept := m.Retain()
			time.AfterFunc(7*time.Second, func() { echo(ctx, c, kept); kept.Release() })
		},
		"by the TID alone": func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			tid := m.TID
			time.AfterFunc(time.Second, func() { _ = c.Reply(ctx, tid, sized(0)) }) // the caller sees a failure
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
				var unanswered atomic.Int32
				server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
					unanswered.Add(1)
					answer(ctx, c, m)
				}})
				c := startPeer(t, network, hostB, messenger.Options{}).dial(server)
				network.Delay(hostA, hostB, time.Millisecond)
				var callers sync.WaitGroup
				for range 8 {
					callers.Go(func() {
						reply, err := c.Call(t.Context(), sized(10))
						for ; err == nil; reply, err = c.Call(t.Context(), sized(10)) {
							reply.Release()
							unanswered.Add(-1)
						}
						wantError(t, "the last Call", err, messenger.ErrNotSent, net.ErrClosed)
					})
				}
				settle()
				shutDown(t, server)
				if callers.Wait(); unanswered.Load() != 0 {
					t.Errorf("%d requests ran and were not answered", unanswered.Load())
				}
			})
		})
	}
}

func TestDrainingServerRefusesNewWorkAndStillCallsOut(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		backend, proxies := start(t, network, hostC, messenger.Options{Handler: echo}), make(chan *node, 1)
		proxy := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(time.Second)
			mustCall(t, ctx, (<-proxies).dial(backend), m)
			echo(ctx, c, m)
		}})
		proxies <- proxy
		client := start(t, network, hostB, messenger.Options{})
		c := client.dial(proxy)
		var work sync.WaitGroup
		work.Go(func() { wantEcho(t, c, 1<<20) })
		settle()
		work.Go(func() { shutDown(t, proxy) })
		settle()
		wantError(t, "Send", c.Send(t.Context(), sized(1)), messenger.ErrDraining, messenger.ErrNotSent, net.ErrClosed)
		_, err := client.Dial(t.Context(), proxy.addr)
		wantError(t, "Dial", err, messenger.ErrDraining)
		work.Wait()
		settle()
		wantError(t, "Send afterwards", c.Send(t.Context(), sized(1)), messenger.ErrDraining, messenger.ErrPeerClosed)
		proxy.wantNoLog("handshake failed")
	})
}

func (n *node) wantNoLog(words string) {
	n.t.Helper()
	if n.logged(words) != 0 {
		n.t.Errorf("want no line with %q, got:\n%s", words, &n.log)
	}
}

func TestLossyShutdownWaitsUntilThePeerHasEverything(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		seen := &sequence{t: t}
		server := startPeer(t, network, hostA, messenger.Options{
			Policy: policy(messenger.Policy{RecvBytes: 8 << 10}),
			Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				time.Sleep(time.Second)
				seen.handle(ctx, c, m)
			},
		})
		client := start(t, network, hostB, messenger.Options{})
		sendNumbered(t, client.dial(server), 1, 40, 1000)
		shutDown(t, client)
		network.Cut(hostA, hostB)
		time.Sleep(time.Minute)
		seen.want(40)
	})
}

func TestShutdownDoesNotReturnNilIfAnythingMayBeLost(t *testing.T) {
	for name, lose := range map[string]func(t *testing.T, network *stacktest.Network, ours, theirs *messenger.Conn){
		"written, but never read": func(t *testing.T, network *stacktest.Network, ours, _ *messenger.Conn) {
			network.Stall(hostA, hostB)
			sendNumbered(t, ours, 1, 1, 10)
		},
		"the peer is still sending": func(t *testing.T, network *stacktest.Network, _, theirs *messenger.Conn) {
			network.Delay(hostA, hostB, 50*time.Millisecond)
			sendNumbered(t, theirs, 1, 8, 1<<20)
		},
		"the peer has closed, and its goodbye is late": func(t *testing.T, network *stacktest.Network, ours, theirs *messenger.Conn) {
			network.Delay(hostA, hostB, 5*time.Millisecond)
			sendNumbered(t, theirs, 1, 1, 2<<20)
			theirs.Close()
			sendNumbered(t, ours, 1, 1, 10)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				server, client := pair(t, network, messenger.Policy{}, nil, nil)
				theirs := client.dial(server)
				lose(t, network, server.accepted(0), theirs)
				if report := shutDownWithin(t, server, time.Second); len(report.Conns) != 1 {
					t.Errorf("got %v, want one Conn", report)
				}
			})
		})
	}
}

func TestShutdownWaitsForAPeerThatIsBrieflyAway(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server, client := pair(t, network, lossless, seen.handle, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		network.Cut(hostA, hostB)
		sendNumbered(t, c, 1, 10, 10)
		time.AfterFunc(time.Second, func() { network.Resume(hostA, hostB) })
		shutDown(t, server)
		seen.want(10)
	})
}

func TestShutdownIsNotHeldByWhatItCannotKnowOf(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if m.Type == 0 { // kept for good, as in a cache
				t.Cleanup(m.Retain().Release)
				echo(ctx, c, m)
			}
		}})
		c := startPeer(t, network, hostB, messenger.Options{}).dial(server)
		wantEcho(t, c, 10)
		ignored, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Call(ignored, &messenger.Message{Type: 1})
		wantError(t, "the ignored Call", err, context.DeadlineExceeded)
		startPeer(t, network, hostC, messenger.Options{}).dial(server)
		time.Sleep(2 * time.Minute)
		network.Stall(hostA, hostC) // frozen, with nothing under way
		within(t, 7*time.Second, "Shutdown", func() { shutDown(t, server) })
	})
}

func TestAcknowledgedMessagesKeepALiveContextAfterACleanClose(t *testing.T) {
	for name, retain := range map[string]bool{"in the inbox": false, "retained": true} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			var live atomic.Int32
			var last atomic.Pointer[context.Context]
			server, client := pair(t, network, lossless, func(ctx context.Context, _ *messenger.Conn, m *messenger.Message) {
				last.Store(&ctx)
				kept := m.Retain()
				work := func() {
					if time.Sleep(10 * time.Second); ctx.Err() == nil {
						live.Add(1)
					}
					kept.Release()
				}
				if retain {
					go work()
				} else {
					work()
				}
			}, nil)
			sendNumbered(t, client.dial(server), 1, 10, 10)
			shutDown(t, client)
			if time.Sleep(101 * time.Second); live.Load() != 10 || (*last.Load()).Err() == nil {
				t.Errorf("%s: %d of 10 had a live context, which is now %v", name, live.Load(), (*last.Load()).Err())
			}
			server.wantAtRest()
		})
	}
}

func TestHandlerThatWaitsForItsContextIsFreedAfterACleanClose(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		freed := make(chan struct{})
		server, client := pair(t, network, messenger.Policy{}, func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) {
			<-ctx.Done()
			freed <- struct{}{}
		}, nil)
		sent, called := client.dial(server), client.dial(server)
		sendNumbered(t, sent, 1, 1, 1)
		go called.Call(t.Context(), sized(1)) //nolint:errcheck // Close fails it
		settle()
		client.Close()
		within(t, time.Second, "a Call's Handler", func() { <-freed })
		within(t, 31*time.Second, "a Send's Handler", func() { <-freed })
	})
}

func TestShutdownDrains(t *testing.T) {
	for _, p := range []messenger.Policy{{}, lossless} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			replies := &sequence{t: t}
			server, client := pair(t, network, p, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				time.Sleep(time.Second)
				echo(ctx, c, m)
			}, replies.handle)
			c := client.dial(server)
			sendNumbered(t, c, 1, 10, 100<<10)
			settle()
			if p.Delivery == messenger.Lossless {
				time.AfterFunc(5*time.Second, func() { network.Cut(hostA, hostB) })
			}
			if err := server.Shutdown(t.Context()); err != nil {
				t.Error(err)
			}
			settle()
			replies.want(10)
			wantError(t, "the client's Conn", c.Err(), messenger.ErrPeerClosed)
		})
	}
}

func TestShutdownSaysWhatWasLeft(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() }, nil)
		sendNumbered(t, client.dial(server), 1, 4, 10)
		settle()
		network.Stall(hostA, hostB)
		sendNumbered(t, server.accepted(0), 1, 3, 10)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := server.Shutdown(ctx)
		wantError(t, "Shutdown", err, context.DeadlineExceeded)
		report, ok := errors.AsType[*messenger.ShutdownError](err)
		if !ok || len(report.Conns) != 1 || report.Conns[0].Undelivered != 3 || report.Conns[0].Unhandled != 4 {
			t.Errorf("got %v, want 3 undelivered and 4 unhandled", err)
		}
	})
}

func TestShutdownEndsUnderEndlessLoadAndFromAHandler(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		servers, done := make(chan *node, 1), make(chan error, 1)
		server, client := pair(t, network, lossless, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if time.Sleep(time.Millisecond); m.Type == 1 {
				done <- (<-servers).Shutdown(context.WithoutCancel(ctx))
			}
			echo(ctx, c, m)
		}, echo)
		servers <- server
		sendNumbered(t, client.dial(server), 1, 8, 10)
		settle()
		if err := client.dial(server).Send(t.Context(), &messenger.Message{Type: 1}); err != nil {
			t.Fatal(err)
		}
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestTwoEndsThatDropEachOthersCallsBothShutDown(t *testing.T) {
	for name, back := range map[string]func(a, b *node) *messenger.Conn{
		"on one Conn": func(a, _ *node) *messenger.Conn { return a.accepted(0) },
		"on two":      func(a, b *node) *messenger.Conn { return a.dial(b) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				options := messenger.Options{Handler: echo, Policy: policy(lossless)}
				a, b := start(t, network, hostA, options), start(t, network, hostB, options)
				conns := []*messenger.Conn{b.dial(a), back(a, b)}
				network.Stall(hostA, hostB) // each takes the other for frozen
				var work sync.WaitGroup
				for i, n := range []*node{b, a} {
					work.Go(func() {
						_, err := conns[i].Call(t.Context(), sized(1))
						wantError(t, "the Call", err, net.ErrClosed)
					})
					settle()
					work.Go(func() { _ = shutDownWithin(t, n, time.Minute) })
				}
				time.Sleep(7 * time.Second)
				network.Resume(hostA, hostB)
				within(t, 10*time.Second, "the rest of Shutdown", work.Wait)
			})
		})
	}
}
