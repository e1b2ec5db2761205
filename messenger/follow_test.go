package messenger_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// finding returns n's first of this cause, whose Detail has each of words.
func (n *node) finding(cause stack.Cause, words ...string) stack.Finding {
	n.t.Helper()
	all := n.Diagnose()
	i := slices.IndexFunc(all, func(f stack.Finding) bool { return f.Cause == cause })
	if i < 0 {
		n.t.Fatalf("no %s in %v", cause, all)
	}
	for _, word := range words {
		if !strings.Contains(all[i].Detail, word) {
			n.t.Errorf("no %q in: %s", word, all[i].Detail)
		}
	}
	return all[i]
}

// forwarding is a way to pass a request on.
type forwarding func(ctx context.Context, m *messenger.Message, next *messenger.Conn)

var forwardings = map[string]forwarding{
	"in the handler": func(ctx context.Context, _ *messenger.Message, next *messenger.Conn) { _, _ = next.Call(ctx, sized(1)) },
	"retained": func(ctx context.Context, m *messenger.Message, next *messenger.Conn) {
		kept := m.Retain()
		go func() {
			defer kept.Release()
			_, _ = next.Call(ctx, sized(1))
		}()
	},
	"by Send": func(ctx context.Context, _ *messenger.Message, next *messenger.Conn) {
		for next.Send(ctx, sized(1<<20)) == nil { // until the way is full
		}
	},
}

// newChain returns osd.A, osd.B and so on, each of which dials the next. The last dials the one at index back, or else never answers.
func newChain(t *testing.T, network *stacktest.Network, length, back int, options messenger.Options, forward forwarding) (nodes []*node) {
	next := make([]*messenger.Conn, length)
	for i := range next {
		options.Name = fmt.Sprintf("osd.%c", 'A'+i)
		options.Handler = func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if next[i] == nil {
				untilClosed(ctx, c, m)
			} else {
				forward(ctx, m, next[i])
			}
		}
		nodes = append(nodes, start(t, network, fmt.Sprint("10.0.1.", i+1), options))
	}
	for i, n := range nodes {
		if i+1 < length {
			next[i] = n.dial(nodes[i+1])
		} else if back >= 0 {
			next[i] = n.dial(nodes[back])
		}
	}
	go next[0].Call(t.Context(), sized(1)) //nolint:errcheck // it ends with the test
	return nodes
}

func TestHeadOfAChainNamesItsTail(t *testing.T) {
	for name, forward := range forwardings {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				nodes := newChain(t, network, 4, -1, messenger.Options{ShareStalls: messenger.ShareAll}, forward)
				time.Sleep(5 * time.Second)
				f := nodes[0].finding(stack.CallsUnanswered, "osd.B at 10.0.1.2:7000 > osd.C at 10.0.1.3:7000 > osd.D at 10.0.1.4:7000", "its handler is on a message of type 0")
				if f.WaitsFor != nodes[3].addr || f.Hops != 3 || !strings.Contains(f.Advice, "osd.D") {
					t.Errorf("got %+v, want osd.D to be blamed", f)
				}
				for _, f := range nodes[1].Diagnose() {
					if f.WaitsFor != nodes[3].addr {
						t.Errorf("the middle is blamed: %+v", f)
					}
				}
				if f := nodes[3].finding(stack.HandlerSlow); f.Hops != 0 {
					t.Errorf("the tail blames another: %+v", f)
				}
			})
		})
	}
}

func TestFrozenTailIsNamedByTheHopBefore(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		nodes := newChain(t, network, 4, -1, messenger.Options{ShareStalls: messenger.ShareAll}, forwardings["in the handler"])
		network.Stall("10.0.1.3", "10.0.1.4")
		time.Sleep(5 * time.Second)
		nodes[0].finding(stack.CallsUnanswered, "osd.D at 10.0.1.4:7000. As seen from the hop before", "it is silent")
	})
}

func TestLongChainStillNamesItsTail(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		nodes := newChain(t, network, 20, -1, messenger.Options{ShareStalls: messenger.ShareAll}, forwardings["in the handler"])
		time.Sleep(10 * time.Second)
		nodes[0].finding(stack.CallsUnanswered, "osd.B at", "osd.T at 10.0.1.20:7000. It reports")
	})
}

func TestCircleIsADeadlock(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		// A > B > C > D > B, where B's two Conns have handlers of their own: B > C is the one that D's call finds busy.
		nodes := newChain(t, network, 4, 1, messenger.Options{ShareStalls: messenger.ShareAll}, forwardings["in the handler"])
		time.Sleep(5 * time.Second)
		for _, member := range nodes[1:] {
			member.finding(stack.Deadlock, "osd.B", "osd.C", "osd.D")
			if first := member.Diagnose()[0]; first.Cause != stack.Deadlock || strings.Contains(first.Detail, "osd.A") {
				t.Errorf("first comes %+v", first)
			}
		}
		nodes[0].finding(stack.CallsUnanswered, "(deadlock)")
	})
}

func TestChainThatOnlyPassesThroughAProcessTwiceIsNoDeadlock(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		requests := 0
		nodes := newChain(t, network, 2, 0, messenger.Options{ShareStalls: messenger.ShareAll}, func(ctx context.Context, m *messenger.Message, next *messenger.Conn) {
			if requests++; requests == 3 {
				m.Retain() // stuck on something else
			} else {
				forwardings["retained"](ctx, m, next)
			}
		})
		time.Sleep(5 * time.Second)
		for _, n := range nodes {
			if first := n.finding(stack.RequestsHeld); n.Diagnose()[0].Cause == stack.Deadlock {
				t.Errorf("a deadlock, beside %+v", first)
			}
		}
	})
}

func TestOnlyTrustedPeersAreToldWhy(t *testing.T) {
	keys := keyringOf(t, cephx.AES, "osd.A", "osd.B", "osd.C")
	for name, tt := range map[string]struct {
		options messenger.Options
		told    bool
	}{
		"strangers":   {messenger.Options{}, false},
		"with keys":   {messenger.Options{Security: messenger.Security{Keyring: keys}}, true},
		"none at all": {messenger.Options{Security: messenger.Security{Keyring: keys}, ShareStalls: messenger.ShareNone}, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) {
				nodes := newChain(t, network, 3, -1, tt.options, forwardings["in the handler"])
				time.Sleep(5 * time.Second)
				if f := nodes[0].finding(stack.CallsUnanswered, "osd.B has not answered 1 call"); strings.Contains(f.Detail, "osd.C") != tt.told {
					t.Errorf("got %+v", f)
				}
				nodes[1].finding(stack.HandlerSlow, nodes[2].addr) // it knows whom it waits for
			})
		})
	}
}

func TestHeldRequestsAreSeenFromBothEndsUntilTheyAreAnswered(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const stuck = 9
		held := make(chan *messenger.Message, 3)
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if m.Type == stuck {
				held <- m.Retain()
			} else {
				echo(ctx, c, m)
			}
		}})
		client := start(t, network, hostB, messenger.Options{})
		c := client.dial(server)
		for range cap(held) {
			go mustCall(t, t.Context(), c, &messenger.Message{Type: stuck})
		}
		for range 300 { // others are answered meanwhile
			mustCall(t, t.Context(), c, sized(1))
			time.Sleep(10 * time.Millisecond)
		}
		client.finding(stack.CallsUnanswered, "3 calls", "type 9")
		server.finding(stack.RequestsHeld, "3 requests", "type 9")
		if d := c.Dump(); d.Calls != 3 || d.OldestCallSeconds != 3 || d.Replies != 300 || server.accepted(0).Dump().RequestsHeld != 3 {
			t.Errorf("got %+v", d)
		}
		wantOps(t, client, 3, "call to", "initiated sent")
		wantOps(t, server, 3, "request from", "received retained")

		for range cap(held) {
			m := <-held
			echo(t.Context(), server.accepted(0), m)
			m.Release()
		}
		settle()
		wantNoFinding(t, client, server)
		for n, stages := range map[*node]string{client: "initiated sent replied", server: "received retained replied"} {
			if ops := n.HistoricOps(); len(ops) != 3 || ops[0].Duration != 3 || stagesOf(ops[0]) != stages {
				t.Errorf("got %+v, want three that took 3 s", ops)
			}
		}
	})
}

func stagesOf(op messenger.Op) string {
	var names []string
	for _, e := range op.Stages.Events {
		names = append(names, e.Event)
	}
	return strings.Join(names, " ")
}

func wantOps(t *testing.T, n *node, count int, description, stages string) {
	t.Helper()
	if ops, got := n.OpsInFlight(); got != count || !strings.HasPrefix(ops[0].Description, description) || stagesOf(ops[0]) != stages || ops[0].Age != 3 {
		t.Errorf("got %d: %+v, want %d of %s with the stages %s", got, ops, count, description, stages)
	}
}

func TestCallsThatAreAllSlowAreNoFinding(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		network.Delay(hostA, hostB, 300*time.Millisecond)
		client := start(t, network, hostB, messenger.Options{})
		c := client.dial(start(t, network, hostA, messenger.Options{Handler: echo}))
		for range 20 {
			mustCall(t, t.Context(), c, sized(1))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := c.Call(ctx, sized(1))
		wantError(t, "the Call", err, context.DeadlineExceeded)
		if d := c.Dump(); client.logged("traffic stalled") > 0 || d.CallTimeouts != 1 || d.ReplySeconds < 20*0.3 {
			t.Errorf("got a stall, or %+v", d)
		}
		client.wantCounts(map[string]int64{"msgr_call_timeouts": 1, "msgr_call_lat": 20})
	})
}

func TestSamplingMissesNoSlowHandlerAndWeighsTheRest(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			time.Sleep(time.Duration(m.Type) * time.Millisecond)
			echo(ctx, c, m)
		}})
		c := start(t, network, hostB, messenger.Options{}).dial(server)
		for i := range 3000 {
			mustCall(t, t.Context(), c, &messenger.Message{Type: uint16(max(i%1000-989, 0) / 10 * 5)}) // every thousandth takes 5 ms
		}
		settle()
		r, _ := server.counters.Read("AsyncMessenger::Worker-0", "msgr_handler_lat")
		if r.Sum != 15*time.Millisecond || r.Count < 2800 || r.Count > 3000 || r.Distribution.Quantile(0.99) != 0 {
			t.Errorf("%v in %d, with a p99 of %v", r.Sum, r.Count, r.Distribution.Quantile(0.99))
		}
	})
}

func TestStarvedSendBudgetIsAFinding(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		client := start(t, network, hostB, messenger.Options{TotalSendBytes: 8 << 20})
		frozen, healthy := client.dial(start(t, network, hostA, messenger.Options{})), client.dial(start(t, network, hostC, messenger.Options{}))
		network.Stall(hostA, hostB)
		sendNumbered(t, frozen, 1, 1, 6<<20)
		go healthy.Send(t.Context(), numbered(1, 6<<20)) //nolint:errcheck // it ends with the test
		time.Sleep(3 * time.Second)
		if f := client.finding(stack.SendBudgetExhausted, "8.0 MiB"); !strings.HasPrefix(f.Peer, hostC) || client.Diagnose()[0].Cause != stack.PeerNotReading {
			t.Errorf("got %+v", client.Diagnose())
		}
	})
}

func TestDialsThatKeepFailingAreAFinding(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		client := start(t, network, hostB, messenger.Options{})
		fail := func() {
			for range 3 {
				if _, err := client.Dial(t.Context(), hostA+":7000"); err == nil {
					t.Fatal("nobody should listen")
				}
				time.Sleep(time.Second)
			}
			client.finding(stack.DialFailing, "3 dials", "refused")
		}
		fail()
		time.Sleep(20 * time.Second)
		wantNoFinding(t, client)
		fail()
		client.dial(start(t, network, hostA, messenger.Options{}))
		wantNoFinding(t, client)
	})
}

func TestProgramsOwnFindingsAreShownAndMayBlock(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		asked := 0
		n := start(t, network, hostA, messenger.Options{Policy: policy(messenger.Policy{Keepalive: time.Second}), Findings: func() []stack.Finding {
			if asked++; asked == 5 {
				<-t.Context().Done()
			}
			return []stack.Finding{{Cause: "disk_slow", Detail: "sda"}}
		}})
		time.Sleep(time.Millisecond)
		n.finding("disk_slow")
		c := n.dial(start(t, network, hostB, messenger.Options{}))
		network.Stall(hostA, hostB)
		if time.Sleep(10 * time.Second); c.Err() == nil || n.logged("traffic stalled", "disk_slow") != 1 {
			t.Error("the timeouts stopped, or the finding was not logged")
		}
	})
}

func TestHistoryTellsOfALostSession(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		options := messenger.Options{Name: "osd.C", Policy: policy(messenger.Policy{Delivery: messenger.Lossless, SessionTimeout: 5 * time.Second})}
		server, client := start(t, network, hostA, options), start(t, network, hostB, options)
		c := client.dial(server)
		if err := client.SetFaults(messenger.Faults{DelayProbability: 0.5, DelayMax: time.Millisecond}); err != nil || client.Dump().FaultInjection == "" {
			t.Fatal("the injection is not shown: ", err)
		}
		crash(network, server, hostA, hostB)
		sendNumbered(t, c, 1, 10, 1)
		time.Sleep(time.Minute)
		var told []string
		for _, i := range client.History() {
			told = append(told, i.Kind)
			if i.Kind == "session_lost" && (i.Name != "osd.C" || !strings.Contains(i.Detail, "10 undelivered messages")) {
				t.Errorf("got %+v", i)
			}
		}
		if got := strings.Join(told, " "); got != "option fault stall session_lost stall_ended" {
			t.Errorf("the history has: %s", got)
		}
		if client.logged("session lost", "undelivered=10") != 1 || client.logged("stall cleared") != 0 || client.logged("fault injection is on") != 1 {
			t.Errorf("the log has:\n%s", &client.log)
		}
		client.wantCounts(map[string]int64{"msgr_lost_sessions": 1, "msgr_fault_injection": 1})
	})
}

func TestFloodOfRefusalsErasesNoOtherHistory(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server := start(t, network, hostA, messenger.Options{Faults: messenger.Faults{DelayProbability: 0.1}, Admit: func(messenger.Peer) error { return context.Canceled }})
		client := start(t, network, hostB, messenger.Options{})
		for range 300 {
			_, err := client.Dial(t.Context(), server.addr)
			wantError(t, "Dial", err, messenger.ErrAuth)
		}
		settle()
		if h := server.History(); len(h) != 129 || h[0].Kind != "option" || h[128].Kind != "refusal" {
			t.Errorf("%d incidents, from %+v", len(h), h[0])
		}
	})
}

func TestPeakOfTheInboxCoversAllWorkers(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := start(t, network, hostA, messenger.Options{Workers: 4, Handler: untilClosed}), start(t, network, hostB, messenger.Options{})
		for range 4 {
			c := client.dial(server)
			settle() // or the first message may queue too, behind the Accepted event
			sendNumbered(t, c, 0, 10, 1)
		}
		settle()
		for i := range 4 {
			server.accepted(i).Close()
		}
		server.wantCounts(map[string]int64{"msgr_inbox_messages": 0, "msgr_inbox_messages_max": 40})
	})
}

func TestConnsThatTakeLongTurnsAreNoFindingUnlessOneIsLeftOut(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const conns, never = 20, 1
		turn := time.NewTicker(200 * time.Millisecond) // so each waits for 4 s
		defer turn.Stop()
		server := start(t, network, hostA, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if tid := m.TID; m.Type != never {
				go func() {
					select {
					case <-turn.C:
						_ = c.Reply(ctx, tid, sized(1)) // the caller sees a failure
					case <-ctx.Done():
					}
				}()
			}
		}})
		client := start(t, network, hostB, messenger.Options{})
		for range conns {
			go func(c *messenger.Conn) {
				for reply, err := c.Call(t.Context(), sized(1)); err == nil; reply, err = c.Call(t.Context(), sized(1)) {
					reply.Release()
				}
			}(client.dial(server))
		}
		if time.Sleep(time.Minute); client.logged("traffic stalled") > 0 {
			t.Errorf("the log has:\n%s", &client.log)
		}
		go client.dial(server).Call(t.Context(), &messenger.Message{Type: never}) //nolint:errcheck // it ends with the test
		time.Sleep(11 * time.Second)
		client.finding(stack.CallsUnanswered, "of type 1")
	})
}
