package messenger_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestCrashIsAFaultAndCloseIsNot(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		host := network.Host(hostA)
		doomed := startPeer(t, nil, hostA, messenger.Options{Stack: host})
		leaving := startPeer(t, network, hostC, messenger.Options{Handler: untilClosed})
		client := start(t, network, hostB, messenger.Options{})
		crashed, closed := client.dial(doomed), client.dial(leaving)
		host.Close() // its sockets close in good order, with no goodbye
		leaving.Close()
		settle()
		if err := crashed.Err(); err == nil || errors.Is(err, messenger.ErrPeerClosed) {
			t.Errorf("a crash gave %v, want a fault", err)
		}
		wantError(t, "a close", closed.Err(), messenger.ErrPeerClosed)
		client.wantCounts(map[string]int64{"msgr_faults": 1})
	})
}

// dripping sockets give a little of their input every so often.
type dripping struct{ stack.Stack }

type drippingListener struct{ stack.Listener }

type drippingSocket struct{ stack.Socket }

func (s dripping) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	l, err := s.Stack.Listen(ctx, addr)
	return drippingListener{l}, err
}

func (l drippingListener) Accept() (stack.Socket, error) {
	socket, err := l.Listener.Accept()
	return drippingSocket{socket}, err
}

func (s drippingSocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	time.Sleep(100 * time.Millisecond)
	return s.Socket.ReadBuffers(dst, min(limit, 500))
}

func TestMovingBytesAreASignOfLifeWhateverTheKeepalives(t *testing.T) {
	for _, size := range []int{10, 60 << 10} {
		withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
			host, seen, count := network.Host(hostA), &sequence{t: t}, uint64(60<<10/(size+100)+1)
			defer host.Close()
			server := start(t, nil, hostA, messenger.Options{Stack: dripping{host}, Handler: seen.handle})
			c := startPeer(t, network, hostB, messenger.Options{Policy: policy(messenger.Policy{Keepalive: 500 * time.Millisecond})}).dial(server)
			sendNumbered(t, c, 1, count, size)
			if time.Sleep(20 * time.Second); c.Err() != nil {
				t.Errorf("%d bytes: %v", size, c.Err())
			}
			seen.want(count)
			server.Close()
			time.Sleep(time.Second)
		})
	}
}

func TestPeerThatRestartsWithItsClockBehindGetsIn(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		hub, host := start(t, network, hostA, messenger.Options{Policy: policy(losslessPeer)}), network.Host(hostB)
		defer host.Close()
		second, err := messenger.New(messenger.Options{Stack: host, Policy: policy(losslessPeer), Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer second.Close()
		time.Sleep(time.Minute)
		first := startPeer(t, network, hostB, messenger.Options{Policy: policy(losslessPeer)})
		first.dial(hub)
		crash(network, first, hostB, hostA)
		if _, err = second.Listen(t.Context(), first.addr); err == nil {
			_, err = second.Dial(t.Context(), hub.addr)
		}
		if err != nil {
			t.Error(err)
		}
	})
}

func TestAdmitRefusesAPeerAndTellsItWhy(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Handler: echo, Admit: func(p messenger.Peer) error {
			if p.Type != "osd" {
				return errors.New("only OSDs\n\x1b[2J")
			}
			return nil
		}})
		wantEcho(t, start(t, network, hostB, messenger.Options{Name: "osd.1"}).dial(server), 1)
		_, err := start(t, network, hostC, messenger.Options{}).Dial(t.Context(), server.addr)
		if wantError(t, "Dial", err, messenger.ErrAuth); err != nil && !strings.Contains(err.Error(), `"only OSDs\n\x1b[2J"`) {
			t.Errorf("got %q, want the reason, quoted", err)
		}
		server.wantCounts(map[string]int64{"msgr_auth_failures": 1, "msgr_created_connections": 1})

		keyed := start(t, network, "10.0.0.4", messenger.Options{Security: messenger.Security{Keyring: keyringOf(t, cephx.AES, "client.admin")}})
		_, err = server.Dial(t.Context(), keyed.addr)
		wantError(t, "Dial without a key", err, messenger.ErrAuth)
		if _, err = server.Dial(t.Context(), hostB+":1"); err == nil || errors.Is(err, messenger.ErrAuth) {
			t.Errorf("an address with no listener gave %v, want another error than ErrAuth", err)
		}
	})
}

func TestMessageSaysWhetherItIsACallAndWhenItArrived(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		kept := make(chan *messenger.Message, 2)
		server, client := pair(t, network, messenger.Policy{}, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(time.Second)
			kept <- m.Retain()
			echo(ctx, c, m)
		}, nil)
		c, began := client.dial(server), time.Now()
		sendNumbered(t, c, 1, 1, 100)
		reply, err := c.Call(t.Context(), sized(200))
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Release()
		sent, called := <-kept, <-kept
		if sent.IsCall() || !called.IsCall() || reply.IsCall() {
			t.Errorf("IsCall is %v for a Send, %v for a Call and %v for its reply", sent.IsCall(), called.IsCall(), reply.IsCall())
		}
		if late := called.Arrived().Sub(began); late < 0 || late > 10*time.Millisecond || !sized(1).Arrived().IsZero() {
			t.Errorf("the Call is said to have arrived after %v, want about 0", late)
		}
		server.wantCounts(map[string]int64{"msgr_retained_messages": 2, "msgr_retained_bytes": 308})
		sent.Release()
		called.Release()
		server.wantCounts(map[string]int64{"msgr_retained_messages": 0, "msgr_retained_bytes": 0})
	})
}

type recycler func()

func (r recycler) Recycle() { r() }

func TestCallbacksThatBlockOrCallBackStopNothingElse(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		never, host := make(chan struct{}), network.Host(hostB)
		defer host.Close()
		defer close(never)
		client, err := messenger.New(messenger.Options{
			Stack: host, Logger: slog.New(slog.NewTextHandler(blockedWriter(never), nil)),
			OnEvent: func(_ context.Context, c *messenger.Conn, _ messenger.Event) { c.Dump(); <-never },
			Policy: func(p messenger.Peer) messenger.Policy {
				if !p.Dialed {
					<-never
				}
				return messenger.Policy{Delivery: messenger.Lossless, SessionTimeout: 3 * time.Second}
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		addr, err := client.Listen(t.Context(), hostB+":0")
		if err != nil {
			t.Fatal(err)
		}
		own := &node{Messenger: client, t: t}
		gone, healthy := start(t, network, hostA, messenger.Options{Policy: policy(lossless)}), start(t, network, hostC, messenger.Options{Policy: policy(lossless), Handler: echo})
		go healthy.Dial(t.Context(), addr.String()) //nolint:errcheck // it waits for Policy until it times out
		first, second, other := own.dial(gone), own.dial(gone), own.dial(healthy)
		network.Stall(hostA, hostB)
		network.Cut(hostA, hostB)
		b := new(stack.Block).Lend(make([]byte, 64<<10), recycler(func() { first.Dump(); <-never }))
		if err := first.Send(t.Context(), &messenger.Message{Data: stack.Buffers{b}}); err != nil {
			t.Fatal(err)
		}
		b.Release()
		time.Sleep(4 * time.Second)
		wantError(t, "the first Conn", first.Err(), messenger.ErrSessionExpired)
		wantError(t, "the second", second.Err(), messenger.ErrSessionExpired)
		wantEcho(t, other, 1<<20)
	})
}

func TestStallAfterALongRestIsTimedFromItsStart(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{Keepalive: time.Hour}, nil, nil)
		c := client.dial(server)
		time.Sleep(10 * time.Minute)
		freezeMidMessage(t, network, c, 8<<20)
		time.Sleep(500 * time.Millisecond)
		wantNoFinding(t, server, client)
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.PeerStalledMidMessage, hostB)
		wantFinding(t, client, stack.PeerNotReading, hostA)
	})
}
