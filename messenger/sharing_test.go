//go:build !race

package messenger_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/survey"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

// The server is surveyed. Its clock stands still, so the patrol, which visits every Conn, stays out of it.
func TestWorkersShareNothingOnTheWayOfAMessage(t *testing.T) {
	defer time.AfterFunc(time.Minute, func() { panic("a message waited for a lock outside its worker") }).Stop()
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		const keep = 1
		kept, transport := make(chan *messenger.Message, 1), network.Host(hostA)
		defer transport.Close()
		server := start(t, nil, hostA, messenger.Options{Stack: transport, Workers: 2, Policy: policy(lossless),
			Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
				if echo(ctx, c, m); m.Type == keep {
					kept <- m.Retain()
				}
			}})
		server.inBubble = true
		client := start(t, network, hostB, messenger.Options{Policy: policy(lossless)})

		var own [2][]any
		var steps [2][]func()
		for i := range own {
			near := client.dial(server)
			calls := func(m *messenger.Message, n int) func() {
				return func() {
					for range n {
						mustCall(t, t.Context(), near, m)
					}
					synctest.Wait()
				}
			}
			own[i] = []any{server.accepted(i), messenger.WorkerOf(server.accepted(i))}
			steps[i] = []func(){
				calls(sized(64), 100), calls(sized(1<<20), 40), calls(&messenger.Message{Type: keep}, 1), func() { (<-kept).Release() },
			}
		}
		if own[0][1] == own[1][1] {
			t.Fatal("both Conns are on one worker")
		}
		run := func(i int) {
			for _, step := range steps[i] {
				step()
			}
		}

		var written [2]map[uintptr]string
		for i := range own {
			run(i) // its windows grow
			run(i)
			others := survey.Of(server.Messenger, own[i]...)
			if len(others.Locks) < 5 {
				t.Fatalf("the survey found only %d locks", len(others.Locks))
			}
			unlock := others.LockAll()
			run(i)
			unlock()
			if written[i] = survey.Of(server.Messenger).Changes(steps[i]); len(written[i]) < 10 {
				t.Fatalf("worker %d wrote only to %v", i, written[i])
			}
		}
		for line, name := range written[0] {
			if other, ok := written[1][line]; ok {
				t.Errorf("one worker writes %s, and the other %s on the same cache line", name, other)
			}
		}
		server.wantCounts(map[string]int64{"msgr_recv_messages": 8 * 141, "msgr_send_messages": 8 * 141})
	})
}
