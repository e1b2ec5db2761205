package mesh

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/ping"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func quick() Test { return Test{Size: minSize, Duration: time.Millisecond, Timeout: testenv.Patience} }

// A host is an Agent on loopback.
type host struct {
	Agent
	*messenger.Messenger
	addr     string
	accepted atomic.Int32
}

// newHost gives other the messages that are not orders.
func newHost(t *testing.T, other messenger.Handler, allow ...string) *host {
	h := &host{Agent: Agent{Allow: must(ParseRanges(allow)), Config: must(config.Load(config.Sources{}))}}
	service := must(h.Config.Start(config.Program{
		Handler: h.Handler(other),
		Admit:   func(messenger.Peer) error { h.accepted.Add(1); return nil },
	}))
	t.Cleanup(func() { service.Close() })
	h.Stack, h.Messenger = service.Stack, service.Messenger
	h.addr = must(h.Listen(t.Context(), "127.0.0.1:0")).String()
	return h
}

// simulatedHost is newHost on a network in memory. It may test any other.
func simulatedHost(t *testing.T, network *stacktest.Network, other messenger.Handler) *host {
	h := &host{Agent: Agent{Allow: must(ParseRanges([]string{"127.0.0.1"})), Config: must(config.Load(config.Sources{})), Stack: network.Host("127.0.0.1")}}
	t.Cleanup(func() { h.Stack.Close() })
	h.Messenger = must(messenger.New(messenger.Options{Stack: h.Stack, Handler: h.Handler(other)}))
	t.Cleanup(func() { h.Close() })
	h.addr = must(h.Listen(t.Context(), "127.0.0.1:0")).String()
	return h
}

func ignore(context.Context, *messenger.Conn, *messenger.Message) {}

func TestAgentDialsOnlyWhatItMay(t *testing.T) {
	boss, target := newHost(t, nil), newHost(t, ping.Handler(nil))
	port := strings.TrimPrefix(target.addr, "127.0.0.1")
	closed, elsewhere, open := newHost(t, nil), newHost(t, nil, "127.9.0.0/16"), newHost(t, nil, "127.0.0.1")
	ask := func(h *host, target string, test Test) Result {
		return must(give(t.Context(), must(boss.Dial(t.Context(), h.addr)), order{Target: target, Test: test}, testenv.Patience))
	}
	for name, tt := range map[string]struct {
		got  Result
		want string
	}{
		"no range":        {ask(closed, target.addr, quick()), "start it with --mesh-allow"},
		"another range":   {ask(elsewhere, target.addr, quick()), "outside"},
		"by name":         {ask(elsewhere, "localhost"+port, quick()), "outside"},
		"written as IPv6": {ask(elsewhere, "[::ffff:127.0.0.1]"+port, quick()), "outside"},
		"too large":       {ask(open, target.addr, Test{Size: maxSize + 1, Duration: 1, Timeout: 1}), "--size"},
		"too long":        {ask(open, target.addr, Test{Size: minSize, Duration: time.Hour, Timeout: 1}), "--duration"},
		"too patient":     {ask(open, target.addr, Test{Size: minSize, Duration: 1, Timeout: time.Hour}), "--timeout"},
		"a long order":    {ask(open, strings.Repeat("a", maxControlSize), quick()), "malformed"},
	} {
		if tt.got.OK || tt.got.FailedStep != stepOrder || !strings.Contains(tt.got.Error, tt.want) {
			t.Errorf("%s: got %+v, want a refusal with %q", name, tt.got, tt.want)
		}
	}
	if got := ask(open, "localhost"+port, quick()); !got.OK || target.accepted.Load() != 1 {
		t.Errorf("got %+v after %d dials, want the allowed order's dial alone", got, target.accepted.Load())
	}
	if anywhere := (Agent{Allow: must(ParseRanges([]string{"0.0.0.0/1"}))}); anywhere.allows(netip.IPv4Unspecified()) {
		t.Error("0.0.0.0 is allowed, which leads to loopback")
	}
}

func TestOrdersAreFewAndEndWithTheirConn(t *testing.T) {
	boss, mute, agent := newHost(t, nil), newHost(t, ignore), newHost(t, nil, "127.0.0.1")
	stuck := order{Target: mute.addr, Test: quick()}
	var givers sync.WaitGroup
	for range maxOrders {
		conn := must(boss.Dial(t.Context(), agent.addr))
		givers.Go(func() { _, _ = give(t.Context(), conn, stuck, testenv.Patience) })
	}
	testenv.Eventually(t, "the orders to begin", func() bool { return mute.accepted.Load() == maxOrders })
	if got := must(give(t.Context(), must(boss.Dial(t.Context(), agent.addr)), stuck, testenv.Patience)); !strings.Contains(got.Error, "busy") {
		t.Errorf("got %+v, want a refusal", got)
	}
	start := time.Now()
	boss.Close()
	givers.Wait()
	testenv.Eventually(t, "the orders to end", func() bool { return agent.running.Load() == 0 })
	if took := time.Since(start); took > stuck.Timeout/2 {
		t.Errorf("the orders went on for %v, towards their own timeout", took)
	}
}

func TestAPairThatStandsOutIsTestedAgainAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := stacktest.NewNetwork(0)
		network.Delay("127.0.0.1", "127.0.0.1", 100*time.Microsecond)
		var heldUp atomic.Pointer[messenger.Conn]
		slowOnce := func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			if heldUp.CompareAndSwap(nil, c); heldUp.Load() == c && m.Data.Len() == minSize {
				time.Sleep(300 * time.Millisecond)
			}
			ping.Handler(nil)(ctx, c, m)
		}
		var hosts []string
		for range 3 {
			hosts = append(hosts, simulatedHost(t, network, slowOnce).addr)
		}
		var done, total int
		r := must(Run(t.Context(), simulatedHost(t, network, nil).Messenger, hosts, quick(), func(d, t int) { done, total = d, t }))
		for _, p := range r.Pairs {
			if heldRate := minSize / 0.3; p.BytesPerSec <= heldRate {
				t.Errorf("got %+v, want the figure of a second test", p)
			}
		}
		if done != total || total <= len(r.Pairs) {
			t.Errorf("progress ended at %d of %d, want all of more than %d", done, total, len(r.Pairs))
		}
	})
}

func TestAServerThatKnowsNoOrdersIsNamed(t *testing.T) {
	old := must(messenger.New(messenger.Options{}))
	defer old.Close()
	_, err := enlist(t.Context(), newHost(t, nil).Messenger, must(old.Listen(t.Context(), "127.0.0.1:0")).String(), Test{Timeout: time.Millisecond})
	if err == nil || !strings.Contains(err.Error(), "--mesh-allow") {
		t.Errorf("got %v, want the remedy", err)
	}
}
