package messenger_test

import (
	"context"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// pair returns a server on host A, and a client on host B, under one policy.
func pair(t *testing.T, network *stacktest.Network, p messenger.Policy, serverHandler, clientHandler messenger.Handler) (server, client *node) {
	return start(t, network, hostA, messenger.Options{Policy: policy(p), Handler: serverHandler}),
		start(t, network, hostB, messenger.Options{Policy: policy(p), Handler: clientHandler})
}

var lossless, losslessPeer = messenger.Policy{Delivery: messenger.Lossless}, messenger.Policy{Delivery: messenger.LosslessPeer}

// crash ends a node so that no peer hears of it but by a reset socket.
func crash(network *stacktest.Network, n *node, host string, peers ...string) {
	for _, peer := range peers {
		network.Stall(host, peer)
	}
	n.Close()
	for _, peer := range peers {
		network.Cut(host, peer)
		network.Resume(host, peer)
	}
}

func TestCutAtEveryByte(t *testing.T) {
	const messages = 3
	for _, p := range []messenger.Policy{lossless, losslessPeer} {
		for _, way := range [][2]string{{hostA, hostB}, {hostB, hostA}} {
			for at, struck := int64(0), true; struck && !t.Failed(); at++ {
				simulate(t, func(t *testing.T, network *stacktest.Network) {
					requests, replies := &sequence{t: t}, &sequence{t: t}
					server, client := pair(t, network, p, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
						requests.handle(ctx, c, m)
						echo(ctx, c, m)
					}, replies.handle)
					network.CutAfter(way[0], way[1], at)
					sendNumbered(t, client.dial(server), 1, messages, 5)
					time.Sleep(600 * time.Millisecond)
					requests.want(messages)
					replies.want(messages)
					server.wantCounts(map[string]int64{"msgr_created_connections": 1, "msgr_active_connections": 1})
					if struck = network.Sent(way[0], way[1]) >= at; t.Failed() {
						t.Logf("cut after byte %d from %s, delivery %d", at, way[0], p.Delivery)
					}
				})
			}
		}
	}
}

func TestCorruptionAtEveryByteIsCaught(t *testing.T) {
	for at := range int64(2 * (32 + 41 + 4 + 8 + 5 + 13)) {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			seen := &sequence{t: t}
			server, client := pair(t, network, lossless, seen.handle, nil)
			c := client.dial(server)
			network.CorruptAfter(hostB, hostA, at)
			sendNumbered(t, c, 1, 2, 5)
			settle()
			seen.want(2)
			server.wantCounts(map[string]int64{"msgr_checksum_errors": 1, "msgr_faults": 1, "msgr_reconnects": 1})
		})
	}
}

func TestReconnectReplaysAndTells(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		seen := &sequence{t: t}
		server, client := pair(t, network, lossless, seen.handle, nil)
		c := client.dial(server)
		sendNumbered(t, c, 1, 2, 10)
		settle()
		network.Stall(hostA, hostB)
		sendNumbered(t, c, 3, 7, 10)
		settle()
		network.Cut(hostA, hostB)
		network.Resume(hostA, hostB)
		if err := c.Flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		settle()
		seen.want(7)
		client.wantCounts(map[string]int64{"msgr_faults": 1, "msgr_reconnects": 1, "msgr_replayed_messages": 5})
		if got, want := server.eventNames()+"; "+client.eventNames(), "accepted reconnected; reconnected"; got != want {
			t.Errorf("events: %s, want %s", got, want)
		}
	})
}

func TestKeepalivesHoldAnIdleConnAndFindAPartition(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{}, nil, nil)
		c := client.dial(server)
		if time.Sleep(20 * time.Minute); c.Err() != nil {
			t.Fatalf("an idle Conn ended: %v", c.Err())
		}
		network.Stall(hostA, hostB)
		parted := time.Now()
		<-c.Context().Done()
		if took := time.Since(parted); took < 19*time.Second || took > 31*time.Second {
			t.Errorf("the partition was found after %v, want 30 s after the last keepalive", took)
		}
		client.wantCounts(map[string]int64{"msgr_connection_idle_timeouts": 1})
	})
}

func TestSessionExpiresAtBothEnds(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, nil, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		network.Cut(hostA, hostB)
		sendNumbered(t, c, 1, 3, 1<<20)
		if time.Sleep(119 * time.Second); c.Err() != nil {
			t.Fatalf("ended early: %v", c.Err())
		}
		wantError(t, "Flush", c.Flush(t.Context()), messenger.ErrOutcomeUnknown, messenger.ErrSessionExpired, net.ErrClosed)
		time.Sleep(time.Second)
		wantError(t, "the server's Conn", server.accepted(0).Err(), messenger.ErrSessionExpired)
		client.wantAtRest()
		server.wantAtRest()
	})
}

func TestRestartedListenerResetsAndGetsNoReplay(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, nil, nil)
		c := client.dial(server)
		crash(network, server, hostA, hostB)
		sendNumbered(t, c, 1, 3, 10)
		reborn := start(t, network, hostA, messenger.Options{Policy: policy(lossless)})
		wantError(t, "Flush", c.Flush(t.Context()), messenger.ErrOutcomeUnknown, messenger.ErrPeerReset)
		settle()
		reborn.wantCounts(map[string]int64{"msgr_recv_messages": 0, "msgr_created_connections": 0, "msgr_failed_handshakes": 0})
		if got, want := client.eventNames(), "reset ended"; got != want {
			t.Errorf("events: %s, want %s", got, want)
		}
	})
}

func TestRestartedPeerThatDialsResetsTheOldSession(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		a, b := pair(t, network, losslessPeer, nil, nil)
		b.dial(a)
		old := a.accepted(0)
		crash(network, b, hostB, hostA)
		start(t, network, hostB, messenger.Options{Policy: policy(losslessPeer)}).dial(a)
		settle()
		wantError(t, "the old Conn", old.Err(), messenger.ErrPeerReset)
		if got := a.dial(b); got != a.accepted(1) {
			t.Error("Dial did not return the Conn that the restarted peer made")
		}
	})
}

func TestSimultaneousDialsLeaveOneSession(t *testing.T) {
	for lead := -12; lead <= 12; lead++ {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			atA, atB := &sequence{t: t}, &sequence{t: t}
			a, b := pair(t, network, losslessPeer, atA.handle, atB.handle)
			network.Delay(hostA, hostB, time.Millisecond)
			var dials sync.WaitGroup
			for from, to := range map[*node]*node{a: b, b: a} {
				pause := time.Duration(lead) * time.Millisecond / 2
				if from == a {
					pause = -pause
				}
				dials.Go(func() { time.Sleep(pause); sendNumbered(t, from.dial(to), 1, 5, 10) })
				dials.Go(func() { time.Sleep(pause); from.dial(to) })
			}
			dials.Wait()
			// Both ends have something to send, so both redial.
			network.Cut(hostA, hostB)
			sendNumbered(t, a.dial(b), 6, 10, 10)
			sendNumbered(t, b.dial(a), 6, 10, 10)
			time.Sleep(time.Second)
			atA.want(10)
			atB.want(10)
			for _, n := range []*node{a, b} {
				n.wantCounts(map[string]int64{"msgr_created_connections": 1, "msgr_active_connections": 1})
			}
		})
	}
}

// A proxy relays TCP from an address of its own, as a NAT would.
type proxy struct {
	addr string
	mu   sync.Mutex
	open []net.Conn
}

func startProxy(t *testing.T, to string) *proxy {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{addr: l.Addr().String()}
	var relays sync.WaitGroup
	t.Cleanup(func() { l.Close(); p.cut(); relays.Wait() })
	relays.Go(func() {
		for {
			in, err := l.Accept()
			if err != nil {
				return
			}
			out, err := net.Dial("tcp", to)
			if err != nil {
				in.Close()
				continue
			}
			p.mu.Lock()
			p.open = append(p.open, in, out)
			p.mu.Unlock()
			for from, to := range map[net.Conn]net.Conn{in: out, out: in} {
				relays.Go(func() { _, _ = io.Copy(to, from); to.Close() })
			}
		}
	})
	return p
}

func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.open {
		c.Close()
	}
}

func TestSessionsWorkThroughAProxyToAWildcardBind(t *testing.T) {
	for _, p := range []messenger.Policy{lossless, losslessPeer} {
		seen := &sequence{t: t}
		server := start(t, nil, "", messenger.Options{Policy: policy(p), Handler: seen.handle})
		_, port, _ := net.SplitHostPort(server.addr)
		relay := startProxy(t, "127.0.0.1:"+port)
		client := start(t, nil, "", messenger.Options{Policy: policy(p)})
		c := client.dial(&node{addr: relay.addr})
		for round := range uint64(5) {
			relay.cut()
			sendNumbered(t, c, 100*round+1, 100*round+100, 1000)
			if err := c.Flush(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		testenv.Eventually(t, "all messages", func() bool { return seen.count() == 500 })
		server.wantCounts(map[string]int64{"msgr_created_connections": 1})
		if got := server.logged("without authentication"); got != 1 {
			t.Errorf("%d warnings of an open listener, want 1", got)
		}
		client.Close()
	}
}

func TestInjectedFaultsLoseNothing(t *testing.T) {
	const messages = 3000
	seen := &sequence{t: t}
	options := messenger.Options{
		Policy: policy(messenger.Policy{Delivery: messenger.Lossless, SendBytes: 8 << 10}), Handler: seen.handle, MaxBackoff: time.Millisecond,
	}
	server, client := start(t, nil, "127.0.0.1", options), start(t, nil, "127.0.0.1", options)
	c := client.dial(server)
	for _, n := range []*node{server, client} {
		if err := n.SetFaults(messenger.Faults{SocketFailures: 100, Corruption: 10, DelayProbability: 0.01, DelayMax: time.Millisecond}); err != nil {
			t.Fatal(err)
		}
	}
	sendNumbered(t, c, 1, messages, 500)
	testenv.Eventually(t, "all messages", func() bool { return seen.count() == messages })
	if server.count("msgr_checksum_errors") == 0 || client.count("msgr_replayed_messages") == 0 {
		t.Error("no fault struck")
	}
}

func TestCorruptionAtEveryByteOfAReconnectLosesNothing(t *testing.T) {
	for _, way := range [][2]string{{hostA, hostB}, {hostB, hostA}} {
		for at := range int64(400) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				seen := &sequence{t: t}
				server, client := pair(t, network, lossless, seen.handle, nil)
				c := client.dial(server)
				settle()
				network.CorruptAfter(way[0], way[1], at)
				network.Cut(hostA, hostB)
				sendNumbered(t, c, 1, 2, 5)
				if time.Sleep(12 * time.Second); seen.count() != 2 { // a damaged length can cost a handshake's timeout
					t.Errorf("byte %d from %s: %d of 2 messages arrived, and the Conn has %v", at, way[0], seen.count(), c.Err())
				}
			})
		}
	}
}
