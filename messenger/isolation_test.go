package messenger_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func wantEcho(t *testing.T, c *messenger.Conn, size int) {
	t.Helper()
	reply, err := c.Call(t.Context(), numbered(5, size))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Release()
	if got := numberOf(t, reply); got != 5 || reply.Data.Len() != size {
		t.Errorf("got message %d of %d bytes, want 5 of %d", got, reply.Data.Len(), size)
	}
}

// freezeMidMessage has the peer on host B go silent a little way into a large message.
func freezeMidMessage(t *testing.T, network *stacktest.Network, c *messenger.Conn, size int) {
	network.Delay(hostA, hostB, time.Millisecond)
	sendNumbered(t, c, 1, 1, size)
	time.Sleep(10 * time.Millisecond)
	network.Stall(hostA, hostB)
}

func TestPeerFrozenMidMessageStopsNoOther(t *testing.T) {
	withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
		const total = 88 << 20
		server := start(t, network, hostA, messenger.Options{Handler: echo, TotalRecvBytes: total})
		healthy := startPeer(t, network, hostC, messenger.Options{}).dial(server)
		freezeMidMessage(t, network, startPeer(t, network, hostB, messenger.Options{}).dial(server), 64<<20)

		began := time.Now()
		for _, size := range []int{64, 2 << 20, 32 << 20} {
			wantEcho(t, healthy, size)
		}
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("the others waited %v for memory that the frozen peer had only announced", took)
		}
		if peak := server.count("msgr_recv_budget_max_bytes"); peak > total {
			t.Errorf("%d bytes were held, over the total", peak)
		}
	})
}

func TestPeerThatStopsReadingBoundsItsQueue(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const limit, size = 1 << 20, 10 << 10
		server, client := pair(t, network, messenger.Policy{SendBytes: limit}, echo, nil)
		client.dial(server)
		stuck := server.accepted(0)
		healthy := start(t, network, hostC, messenger.Options{}).dial(server)
		settle()
		network.Stall(hostA, hostB)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var err error
		for err == nil {
			err = stuck.Send(ctx, numbered(1, size))
		}
		wantError(t, "Send", err, messenger.ErrNotSent, context.DeadlineExceeded)
		dump := stuck.Dump()
		if dump.QueuedBytes < limit*4/5 || dump.QueuedBytes > limit+2*size || dump.OldestSeconds < 4.9 {
			t.Errorf("%d bytes queued for %v s, want about %d for 5", dump.QueuedBytes, dump.OldestSeconds, limit)
		}
		if sent := server.count("msgr_send_bytes"); sent > 64<<10 {
			t.Errorf("%d bytes counted as sent, more than the link holds", sent)
		}
		wantEcho(t, healthy, 2<<20)
	})
}

func TestTotalSendBytesBoundsAllConns(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const total = 2 << 20
		seen := &sequence{t: t}
		client := start(t, network, hostB, messenger.Options{TotalSendBytes: total})
		stuck := start(t, network, hostA, messenger.Options{})
		conns := []*messenger.Conn{client.dial(stuck), client.dial(stuck), client.dial(stuck)}
		healthy := client.dial(start(t, network, hostC, messenger.Options{Handler: seen.handle}))
		network.Stall(hostA, hostB)
		var senders sync.WaitGroup
		for _, c := range conns {
			senders.Go(func() {
				for c.Send(t.Context(), numbered(1, 30<<10)) == nil {
					continue
				}
			})
		}
		settle()
		held := client.count("msgr_send_budget_bytes")
		if held < total/2 || held > total {
			t.Errorf("the stuck Conns hold %d bytes, want most of %d", held, total)
		}
		sendNumbered(t, healthy, 1, 100, 30<<10)
		settle()
		seen.want(100)
		senders.Wait()
		client.wantCounts(map[string]int64{"msgr_send_budget_bytes": 0})
		if peak := client.count("msgr_send_budget_max_bytes"); peak > total {
			t.Errorf("%d bytes were held, over the total", peak)
		}
	})
}

func TestEmptyMessagesCannotFloodTheInbox(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{RecvBytes: flow.Overhead * 100}, func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() }, nil)
		c := client.dial(server)
		settle() // or the first message may queue too, behind the Accepted event
		for range 5000 {
			if err := c.Send(t.Context(), &messenger.Message{}); err != nil {
				t.Fatal(err)
			}
		}
		// A receiver that is alive and slow is back-pressure, not a fault.
		time.Sleep(10 * time.Minute)
		server.wantCounts(map[string]int64{"msgr_inbox_messages_max": 99, "msgr_recv_messages": 100, "msgr_faults": 0, "msgr_active_connections": 1})
		client.wantCounts(map[string]int64{"msgr_faults": 0})
	})
}

func TestMutualFloodFinishes(t *testing.T) {
	const messages = 2000
	for _, d := range []messenger.Delivery{messenger.Lossy, messenger.Lossless} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			var answered sync.WaitGroup
			answered.Add(2 * messages)
			handler := func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				if time.Sleep(time.Millisecond); m.Type == 1 {
					answered.Done()
				} else if err := c.Send(ctx, &messenger.Message{Type: 1, Data: m.Data}); err != nil {
					t.Fatal(err)
				}
			}
			server, client := pair(t, network, messenger.Policy{Delivery: d, SendBytes: 128 << 10, RecvBytes: 32 << 10}, handler, handler)
			c := client.dial(server)
			settle()
			go sendNumbered(t, server.accepted(0), 1, messages, 4000)
			sendNumbered(t, c, 1, messages, 4000)
			answered.Wait()
			if server.count("msgr_recv_waits") == 0 || server.count("msgr_send_waits") == 0 {
				t.Error("no queue ever filled")
			}
		})
	}
}

func TestBothDirectionsBlockedEndsInErrStalled(t *testing.T) {
	for name, handler := range map[string]messenger.Handler{
		"each message brings two": func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			echo(ctx, c, m)
			echo(ctx, c, m)
		},
		"the reply lies behind a full inbox": func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if reply, err := c.Call(ctx, m); err == nil {
				reply.Release()
			}
		},
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server, client := pair(t, network, messenger.Policy{SendBytes: 32 << 10, RecvBytes: 32 << 10}, handler, handler)
			c := client.dial(server)
			for c.Send(t.Context(), numbered(1, 4000)) == nil {
				continue
			}
			time.Sleep(10 * time.Second)
			if !errors.Is(c.Err(), messenger.ErrStalled) && !errors.Is(server.accepted(0).Err(), messenger.ErrStalled) {
				t.Errorf("%s: ended with %v and %v, want ErrStalled", name, c.Err(), server.accepted(0).Err())
			}
		})
	}
}

func TestOversizedMessageFromAPeerWithoutWindowsEndsTheConnWithItsCause(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Policy: policy(messenger.Policy{Delivery: messenger.Lossless, MaxMessage: 1 << 20})})
		c := startWithoutWindows(t, network, hostB, messenger.Options{Policy: policy(lossless)}).dial(server)
		sendNumbered(t, c, 1, 1, 1<<20)
		wantError(t, "the sender", c.Flush(t.Context()), messenger.ErrTooLarge, messenger.ErrPeerClosed)
		wantError(t, "the receiver", server.accepted(0).Err(), messenger.ErrTooLarge)
		server.wantCounts(map[string]int64{"msgr_recv_budget_max_bytes": 0, "msgr_protocol_errors": 1})
	})
}

func TestSilentSocketsKeepNoRealPeerOut(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Handler: echo})
		silent := network.Host(hostC)
		defer silent.Close()
		for range 2000 {
			if _, err := silent.Dial(t.Context(), server.addr); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Microsecond)
		}
		wantEcho(t, start(t, network, hostB, messenger.Options{}).dial(server), 10)
		time.Sleep(2 * time.Second)
		wantFinding(t, server, stack.HandshakesPending, hostC)
		time.Sleep(9 * time.Second)
		server.wantCounts(map[string]int64{
			"msgr_pending_handshakes": 0, "msgr_pending_handshakes_max": 1024, "msgr_active_connections": 1,
			"msgr_connection_ready_timeouts": 2000, "msgr_failed_handshakes": 2000,
		})
		if got := server.logged("handshake failed"); got != 2 {
			t.Errorf("%d lines logged, want one for the evictions and one for the timeouts", got)
		}
	})
}

func TestHealthChecksLeaveNoTrace(t *testing.T) {
	server := start(t, nil, "127.0.0.1", messenger.Options{Handler: echo})
	for i := range 300 {
		c, err := net.Dial("tcp", server.addr)
		if err != nil {
			t.Fatal(err)
		}
		if i%2 == 0 { // close with a reset, as load balancers do
			if err := c.(*net.TCPConn).SetLinger(0); err != nil {
				t.Fatal(err)
			}
		}
		c.Close()
	}
	wantEcho(t, start(t, nil, "127.0.0.1", messenger.Options{}).dial(server), 1)
	testenv.Eventually(t, "the handshakes to end", func() bool { return server.count("msgr_pending_handshakes") == 0 })
	server.wantCounts(map[string]int64{"msgr_active_connections": 1, "msgr_created_connections": 1, "msgr_failed_handshakes": 0})
	if got := server.logged(); got != 0 {
		t.Errorf("%d lines logged, want none:\n%s", got, &server.log)
	}
}

func TestForeignProtocolsGetOneLine(t *testing.T) {
	for name, greeting := range map[string]string{
		"HTTP":  "GET / HTTP/1.1\r\nHost: x\r\n\r\n",
		"TLS":   "\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
		"msgr1": "ceph v027",
	} {
		simulate(t, func(t *testing.T, network *stacktest.Network) {
			server, stranger := start(t, network, hostA, messenger.Options{}), network.Host(hostC)
			defer stranger.Close()
			for range 20 {
				socket, err := stranger.Dial(t.Context(), server.addr)
				if err != nil {
					t.Fatal(err)
				}
				if _, err := io.WriteString(socket, greeting); err != nil {
					t.Fatal(err)
				}
				settle()
			}
			if got := server.logged(hostC, name); got != 1 || server.logged("handshake failed") != 1 {
				t.Errorf("want one line that names %s, got:\n%s", name, &server.log)
			}
			server.wantCounts(map[string]int64{"msgr_foreign_handshakes": 20, "msgr_failed_handshakes": 20})
		})
	}
}
