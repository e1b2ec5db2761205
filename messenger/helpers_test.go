package messenger_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const hostA, hostB, hostC = "10.0.0.1", "10.0.0.2", "10.0.0.3"

// A node is a Messenger with what a test wants to see of it.
type node struct {
	*messenger.Messenger
	t        testing.TB
	counters *perfcounters.Registry
	addr     string
	inBubble bool

	mu     sync.Mutex
	log    bytes.Buffer
	events []messenger.Event
	conns  []*messenger.Conn // accepted
}

// start returns a node that listens on host, which is on network unless that is nil.
func start(t testing.TB, network *stacktest.Network, host string, options messenger.Options) *node {
	t.Helper()
	return startWith(messenger.New, t, network, host, options)
}

// startWithoutWindows is start for a peer like Ceph, or the first release.
func startWithoutWindows(t testing.TB, network *stacktest.Network, host string, options messenger.Options) *node {
	t.Helper()
	return startWith(messenger.NewWithoutWindows, t, network, host, options)
}

type starter func(testing.TB, *stacktest.Network, string, messenger.Options) *node

// withEachPeer simulates test once with peers that keep to windows, and once with peers that do not.
func withEachPeer(t *testing.T, test func(t *testing.T, network *stacktest.Network, startPeer starter)) {
	for name, startPeer := range map[string]starter{"windows": start, "no windows": startWithoutWindows} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, network *stacktest.Network) { test(t, network, startPeer) })
		})
	}
}

func startWith(create func(messenger.Options) (*messenger.Messenger, error), t testing.TB, network *stacktest.Network, host string, options messenger.Options) *node {
	t.Helper()
	n := &node{t: t, counters: new(perfcounters.Registry), inBubble: network != nil}
	listen := host + ":0"
	if network != nil {
		options.Stack, listen = network.Host(host), host+":7000"
		t.Cleanup(func() { options.Stack.Close() })
	}
	options.Counters, options.Logger = n.counters, slog.New(slog.NewTextHandler(n, nil))
	onEvent := options.OnEvent
	options.OnEvent = func(ctx context.Context, c *messenger.Conn, e messenger.Event) {
		n.mu.Lock()
		if n.events = append(n.events, e); e == messenger.Accepted {
			n.conns = append(n.conns, c)
		}
		n.mu.Unlock()
		if onEvent != nil {
			onEvent(ctx, c, e)
		}
	}
	var err error
	if n.Messenger, err = create(options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	addr, err := n.Listen(t.Context(), listen)
	if err != nil {
		t.Fatal(err)
	}
	n.addr = addr.String()
	return n
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(p)
}

// catchUp lets the logging, counting and events that are due happen: they may
// come after the call that caused them has returned. On real sockets it cannot,
// and the test must poll.
func (n *node) catchUp() {
	if n.inBubble {
		synctest.Wait()
	}
}

// logged counts the lines that have every one of words.
func (n *node) logged(words ...string) int {
	n.catchUp()
	n.mu.Lock()
	defer n.mu.Unlock()
	count := 0
lines:
	for line := range strings.Lines(n.log.String()) {
		for _, word := range words {
			if !strings.Contains(line, word) {
				continue lines
			}
		}
		count++
	}
	return count
}

func (n *node) eventNames() string {
	n.catchUp()
	n.mu.Lock()
	defer n.mu.Unlock()
	var names []string
	for _, e := range n.events {
		names = append(names, e.String())
	}
	return strings.Join(names, " ")
}

// accepted waits for its Conn, since the event may come after the peer's Dial has
// returned. So the order is that of the dials only if the test settled between them.
func (n *node) accepted(i int) (c *messenger.Conn) {
	n.t.Helper()
	testenv.Eventually(n.t, "a Conn to be accepted", func() bool {
		n.mu.Lock()
		defer n.mu.Unlock()
		if i < len(n.conns) {
			c = n.conns[i]
		}
		return c != nil
	})
	return c
}

func (n *node) dial(to *node) *messenger.Conn {
	n.t.Helper()
	c, err := n.Dial(n.t.Context(), to.addr)
	if err != nil {
		n.t.Fatal(err)
	}
	return c
}

func (n *node) count(name string) int64 {
	n.t.Helper()
	n.catchUp()
	r, found := n.counters.Read("AsyncMessenger::Worker-0", name)
	if !found {
		n.t.Fatalf("no counter %s", name)
	}
	return int64(r.Count) + r.Level
}

func (n *node) wantCounts(want map[string]int64) {
	n.t.Helper()
	for name, want := range want {
		if got := n.count(name); got != want {
			n.t.Errorf("%s = %d, want %d", name, got, want)
		}
	}
}

// wantAtRest checks that no gauge is left raised.
func (n *node) wantAtRest() {
	n.t.Helper()
	n.wantCounts(map[string]int64{
		"msgr_active_connections": 0, "msgr_inbox_messages": 0, "msgr_pending_handshakes": 0,
		"msgr_send_budget_bytes": 0, "msgr_recv_budget_bytes": 0, "msgr_retained_messages": 0, "msgr_retained_bytes": 0,
	})
}

func policy(p messenger.Policy) func(messenger.Peer) messenger.Policy {
	return func(messenger.Peer) messenger.Policy { return p }
}

func delivery(d messenger.Delivery) func(messenger.Peer) messenger.Policy {
	return policy(messenger.Policy{Delivery: d})
}

func echo(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	_ = c.Reply(ctx, m.TID, m) // the caller sees a failure
}

// numbered returns a message that carries n, and size bytes that follow from n.
func numbered(n uint64, size int) *messenger.Message {
	return &messenger.Message{Front: binary.LittleEndian.AppendUint64(nil, n), Data: stack.Buffers{stack.Borrow(pattern(n, size))}}
}

func pattern(n uint64, size int) []byte {
	return bytes.Repeat([]byte{byte(n), byte(n >> 8), 0x5a}, size/3+1)[:size]
}

// numberOf fails the test if m is damaged.
func numberOf(t testing.TB, m *messenger.Message) uint64 {
	n := binary.LittleEndian.Uint64(m.Front)
	if !bytes.Equal(m.Data.AppendTo(nil), pattern(n, m.Data.Len())) {
		t.Errorf("message %d is damaged", n)
	}
	return n
}

func sendNumbered(t testing.TB, c *messenger.Conn, from, to uint64, size int) {
	t.Helper()
	for n := from; n <= to; n++ {
		if err := c.Send(t.Context(), numbered(n, size)); err != nil {
			t.Errorf("message %d: %v", n, err)
			return
		}
	}
}

// A sequence is a Handler that insists on 1, 2, 3 and so on.
type sequence struct {
	t    testing.TB
	mu   sync.Mutex
	last uint64
}

func (s *sequence) handle(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := numberOf(s.t, m); got != s.last+1 {
		s.t.Errorf("got message %d after %d", got, s.last)
	}
	s.last++
}

func (s *sequence) count() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last
}

func (s *sequence) want(n uint64) {
	s.t.Helper()
	if got := s.count(); got != n {
		s.t.Errorf("%d messages handled, want %d", got, n)
	}
}
