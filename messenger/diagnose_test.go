package messenger_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// explainedWithin is how soon both ends of a stall must name it.
const explainedWithin = 3 * time.Second

// wantFinding checks that the worst finding has this cause, and blames this host.
func wantFinding(t *testing.T, n *node, cause stack.Cause, host string) {
	t.Helper()
	findings := n.Diagnose()
	if len(findings) == 0 {
		t.Errorf("no finding, want %s", cause)
		return
	}
	if f := findings[0]; f.Cause != cause || !strings.HasPrefix(f.Peer, host+":") || f.AgeSeconds < 1 || f.Detail == "" || f.Advice == "" {
		t.Errorf("got %+v, want %s of %s first", findings, cause, host)
	}
}

func wantNoFinding(t *testing.T, nodes ...*node) {
	t.Helper()
	for _, n := range nodes {
		if got := n.Diagnose(); len(got) > 0 {
			t.Fatalf("got %+v, want no finding", got)
		}
	}
}

func flood(ctx context.Context, c *messenger.Conn) {
	for ctx.Err() == nil && c.Send(ctx, numbered(1, 32<<10)) == nil {
		continue
	}
}

var smallQueues = messenger.Policy{SendBytes: 1 << 20, RecvBytes: 1 << 20}

func TestBothEndsExplainAStuckHandlerAndLogItOnce(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		release := make(chan struct{})
		server, client := pair(t, network, smallQueues, func(context.Context, *messenger.Conn, *messenger.Message) { <-release }, nil)
		ctx, stop := context.WithCancel(t.Context())
		go flood(ctx, client.dial(server))
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.HandlerSlow, hostB)
		wantFinding(t, client, stack.PeerNotReading, hostA)
		if d := server.Dump().Conns[0]; !d.HandlerRunning || d.HandlerSeconds < 2.9 || !d.ReadPaused || d.InboxMessages == 0 {
			t.Errorf("the dump does not show the stall: %+v", d)
		}

		time.Sleep(time.Minute)
		stop()
		close(release)
		time.Sleep(5 * time.Second)
		wantNoFinding(t, server, client)
		for n, cause := range map[*node]stack.Cause{server: stack.HandlerSlow, client: stack.PeerNotReading} {
			if n.logged("traffic stalled", string(cause)) != 1 || n.logged("stall cleared", string(cause)) != 1 {
				t.Errorf("want one line for %s and one when it clears, got:\n%s", cause, &n.log)
			}
		}
	})
}

func TestBothEndsExplainAHandlerThatMovesTooSlowly(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, smallQueues, func(context.Context, *messenger.Conn, *messenger.Message) { time.Sleep(200 * time.Millisecond) }, nil)
		go flood(t.Context(), client.dial(server))
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.HandlerSlow, hostB)
		wantFinding(t, client, stack.PeerNotReading, hostA)
		server.Close()
		time.Sleep(time.Second)
	})
}

func TestFrozenPeerIsNamedBeforeTheHandlerThatWaitsForIt(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, smallQueues, func(ctx context.Context, c *messenger.Conn, _ *messenger.Message) {
			network.Stall(hostA, hostB)
			flood(ctx, c)
		}, nil)
		sendNumbered(t, client.dial(server), 1, 1, 10)
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.PeerNotReading, hostB)
		if !slices.ContainsFunc(server.Diagnose(), func(f stack.Finding) bool {
			return f.Cause == stack.HandlerSlow && strings.HasPrefix(f.WaitsFor, hostB)
		}) {
			t.Errorf("no finding says what the handler waits for: %+v", server.Diagnose())
		}
		// Its one message fitted in the socket; only a probe shows that nobody reads.
		wantFinding(t, client, stack.PeerNotReading, hostA)
	})
}

func TestBothEndsExplainAStallMidMessage(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{}, nil, nil)
		freezeMidMessage(t, network, client.dial(server), 8<<20)
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.PeerStalledMidMessage, hostB)
		wantFinding(t, client, stack.PeerNotReading, hostA)
	})
}

func TestBothEndsExplainAMissingSocket(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, nil, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		network.Cut(hostA, hostB)
		sendNumbered(t, c, 1, 2, 92)
		time.Sleep(explainedWithin)
		wantFinding(t, server, stack.Reconnecting, hostB)
		wantFinding(t, client, stack.Reconnecting, hostA)
		if d := c.Dump(); d.State != "reconnecting" || d.UnackedMessages != 2 || d.UnackedBytes != 200 || d.LastFault == "" {
			t.Errorf("the dump does not show the fault: %+v", d)
		}
		network.Resume(hostA, hostB)
		settle()
		wantNoFinding(t, server, client)
	})
}

func TestAnOutageIsNotBlamedOnThePeerAfterwards(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, nil, nil)
		c := client.dial(server)
		network.Stall(hostA, hostB)
		network.Cut(hostA, hostB)
		sendNumbered(t, c, 1, 2, 92)
		time.Sleep(explainedWithin)
		network.Delay(hostA, hostB, 100*time.Millisecond)
		network.Resume(hostA, hostB)
		for c.Dump().State != "open" {
			time.Sleep(10 * time.Millisecond)
		}
		if got, unacked := client.Diagnose(), c.Dump().UnackedMessages; len(got) != 0 || unacked != 2 {
			t.Errorf("got %+v with %d messages unacknowledged, want no finding with 2", got, unacked)
		}
	})
}

func TestFullLoadIsNoFinding(t *testing.T) {
	for name, tt := range map[string]struct {
		policy messenger.Policy
		reply  bool
	}{
		"one way":           {smallQueues, false},
		"with replies":      {smallQueues, true},
		"lossless, one way": {messenger.Policy{Delivery: messenger.Lossless, SendBytes: 1 << 20}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				server, client := pair(t, network, tt.policy, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
					if tt.reply {
						echo(ctx, c, m)
					}
				}, nil)
				network.Delay(hostA, hostB, 10*time.Millisecond)
				go flood(t.Context(), client.dial(server))
				for range 100 {
					time.Sleep(70 * time.Millisecond)
					wantNoFinding(t, server, client)
				}
				if client.count("msgr_send_waits") == 0 {
					t.Error("the load never filled the queue")
				}
			})
		})
	}
}

func TestLatenciesAreMeasured(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, lossless, func(context.Context, *messenger.Conn, *messenger.Message) { time.Sleep(10 * time.Millisecond) }, nil)
		c := client.dial(server)
		network.Delay(hostA, hostB, 20*time.Millisecond)
		for n := range uint64(50) {
			sendNumbered(t, c, n, n, 10)
			time.Sleep(300 * time.Millisecond)
		}
		for _, tt := range []struct {
			n    *node
			name string
			want time.Duration
		}{
			{server, "msgr_handler_lat", 10 * time.Millisecond},
			{server, "msgr_inbox_lat", 0},
			{client, "msgr_send_messages_queue_lat", 0},
			{client, "msgr_ack_wait_lat", 41 * time.Millisecond}, // there, a hand-off, and back
		} {
			r, _ := tt.n.counters.Read("AsyncMessenger::Worker-0", tt.name)
			if got := r.Distribution.Quantile(0.5); r.Count != 50 || (got-tt.want).Abs() > tt.want/8+100 {
				t.Errorf("%s: median %v of %d samples, want %v of 50", tt.name, got, r.Count, tt.want)
			}
		}
	})
}

func TestIdleDumpHasListsNotNulls(t *testing.T) {
	m, err := messenger.New(messenger.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	for _, value := range []any{m.Dump(), m.Diagnose()} {
		if text, err := json.Marshal(value); err != nil || strings.Contains(string(text), "null") {
			t.Errorf("got %s and %v, want no null", text, err)
		}
	}
}

func TestAdviceTellsASlowPeerFromASilentOne(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		stuck := func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() }
		server, client := pair(t, network, messenger.Policy{SendBytes: 64 << 10, RecvBytes: 64 << 10}, stuck, nil)
		go flood(t.Context(), client.dial(server))
		wantAdvice := func(want string) {
			t.Helper()
			time.Sleep(3 * time.Second)
			got := client.Diagnose()
			if len(got) != 1 || !strings.Contains(got[0].Advice, want) || !strings.Contains(got[0].Detail, "unwritten, 1 sender or caller waiting.") {
				t.Errorf("got %+v, want one sender waiting, and advice with %q", got, want)
			}
		}
		wantAdvice("Run `msgrctl why`")
		network.Stall(hostA, hostB)
		wantAdvice("The peer is silent")
	})
}
