package rdma

import (
	"bytes"
	"cmp"
	"io"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) {
	serveIfChild()
	testenv.RunAtOnce(16)
	goleak.VerifyTestMain(withEveryCounterMoved{m})
}

// A node is a Stack under test. At the test's end it is closed, and every gauge must be 0.
type node struct {
	*Stack
	t        testing.TB
	registry *perfcounters.Registry
	logged   *logBuffer
	host     *fake.Host // nil on other providers
	addr     string     // to listen on
	atStart  map[string]perfcounters.Reading
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newNode(t testing.TB, o Options, find func(Options) ([]provider, error)) *node {
	t.Helper()
	n := &node{t: t, registry: new(perfcounters.Registry), logged: new(logBuffer), addr: "127.0.0.1:0"}
	o.Counters, o.Logger = n.registry, slog.New(slog.NewTextHandler(n.logged, nil))
	o.Workers = cmp.Or(o.Workers, 1) // whatever the host
	var err error
	if n.Stack, err = newStack(o, find); err != nil {
		t.Fatal(err)
	}
	n.atStart = make(map[string]perfcounters.Reading)
	for _, name := range n.counterNames() {
		n.atStart[name], _ = n.read(name)
	}
	t.Cleanup(func() {
		defer func() {
			if t.Failed() {
				t.Logf("log:\n%s", n.logged)
			}
		}()
		n.Close()
		n.wantNothingHeld()
	})
	return n
}

func (n *node) wantNothingHeld() {
	for _, w := range n.workers {
		n.wantNothingHeldBy(w)
	}
}

func (n *node) wantNothingHeldBy(w *worker) {
	c := &w.counters
	for name, gauge := range map[string]*perfcounters.Gauge{
		"inqueue": &c.Inqueue, "in flight": &c.InFlight,
		"receive chunks in use": &c.ReceivePools.InUse, "receive chunks": &c.ReceivePools.Total,
		"send chunks in use": &c.SendPools.InUse, "send chunks": &c.SendPools.Total,
		"queue pairs": &c.ActiveQueuePairs, "handshakes": &c.PendingHandshakes,
	} {
		if level := gauge.Load(); level != 0 {
			n.t.Errorf("after Close: %s = %d, want 0", name, level)
		}
	}
	// A write that Close cut short gives these back as it returns.
	testenv.Eventually(n.t, "no writer to be blocked after Close", func() bool { return c.BlockedWriters.Load() == 0 })
	testenv.Eventually(n.t, "nothing to be exported after Close", func() bool { return c.ExportedBytes.Load() == 0 })
	testenv.Eventually(n.t, "every credit to be free after Close", func() bool { return w.credits.Free() == int64(n.options.Credits) })
}

func only(providers ...verbs.Provider) func(Options) ([]provider, error) {
	return func(Options) (found []provider, _ error) {
		for _, p := range providers {
			found = append(found, provider{name: p.Name(), verbs: p})
		}
		return found, nil
	}
}

func fakeNode(t testing.TB, host *fake.Host, o Options) *node {
	n := newNode(t, o, only(host))
	n.host = host
	return n
}

// A fabric makes a dialer and a listener that can reach each other.
type fabric func(t testing.TB, dialer, listener Options) (a, b *node)

func onFake(config fake.Config) fabric { return onFakes(config, config) }

func onFakes(dialing, listening fake.Config) fabric {
	return func(t testing.TB, dialer, listener Options) (a, b *node) {
		host := fake.NewWith(dialing)
		t.Cleanup(func() {
			if err := host.Check(); err != nil {
				t.Error(err)
			}
			if n := host.Stats().NotReady; n > 0 && dialer.Dialect != DialectCeph {
				t.Errorf("%d SENDs found no receive posted", n)
			}
		})
		return fakeNode(t, host, dialer), fakeNode(t, host.Peer(listening), listener)
	}
}

// simulate runs test under a fake clock, on fake devices whose TCP is in memory.
// Time passes only while every goroutine waits, so a busy machine makes no timeout fire.
func simulate(t *testing.T, config fake.Config, test func(*testing.T, fabric)) {
	synctest.Test(t, func(t *testing.T) {
		network := stacktest.NewNetwork(0)
		test(t, func(t testing.TB, dialer, listener Options) (a, b *node) {
			dialer.Polling, listener.Polling = -1, -1 // a spin would stop the clock
			a, b = onFake(config)(t, dialer, listener)
			for _, n := range []*node{a, b} {
				n.tcp.Close()
				n.tcp = network.Host("127.0.0.1")
			}
			return a, b
		})
	})
}

// simulatedTCP is the provider of a connection that has fallen back, under simulate.
const simulatedTCP = "memory"

// runSimulated is simulate in a subtest.
func runSimulated(t *testing.T, name string, test func(*testing.T, fabric)) {
	t.Run(name, func(t *testing.T) { simulate(t, fake.Config{}, test) })
}

func onShm(t testing.TB, dialer, listener Options) (a, b *node) {
	if runtime.GOOS != "linux" {
		t.Skip("shm needs Linux")
	}
	dialer.Provider, listener.Provider = ProviderShm, ProviderShm
	return newNode(t, dialer, findProviders), newNode(t, listener, findProviders)
}

// eachFabric runs test on the providers that need no device.
func eachFabric(t *testing.T, test func(*testing.T, fabric)) {
	t.Run("shm", func(t *testing.T) { test(t, onShm) })
	t.Run("fake", func(t *testing.T) { test(t, onFake(fake.Config{})) })
}

func (n *node) listen() stack.Listener {
	n.t.Helper()
	l, err := n.Listen(n.t.Context(), n.addr)
	if err != nil {
		n.t.Fatal(err)
	}
	return l
}

func (n *node) dial(l stack.Listener) (near, far stack.Socket) {
	n.t.Helper()
	near, err := n.Dial(n.t.Context(), l.Addr().String())
	if err != nil {
		n.t.Fatal(err)
	}
	if far, err = l.Accept(); err != nil {
		n.t.Fatal(err)
	}
	return near, far
}

// A link is one connection between two nodes of its own.
type link struct {
	a, b      *node
	near, far stack.Socket
}

func (f fabric) link(t testing.TB, o Options) link {
	t.Helper()
	a, b := f(t, o, o)
	near, far := a.dial(b.listen())
	return link{a, b, near, far}
}

func (n *node) read(name string) (perfcounters.Reading, bool) {
	if r, ok := n.registry.Read("AsyncMessenger::RDMADispatcher", name); ok {
		return r, true
	}
	return n.registry.Read("AsyncMessenger::RDMAWorker-0", name)
}

func (n *node) reading(name string) perfcounters.Reading {
	n.t.Helper()
	r, ok := n.read(name)
	if !ok {
		n.t.Fatalf("no counter %s", name)
	}
	if r != n.atStart[name] {
		seenToMove.Store(name, true)
	}
	return r
}

// value returns a published counter or gauge.
func (n *node) value(name string) int {
	n.t.Helper()
	r := n.reading(name)
	return int(r.Count) + int(r.Level)
}

func (n *node) want(name string, want int) {
	n.t.Helper()
	if got := n.value(name); got != want {
		n.t.Errorf("%s = %d, want %d", name, got, want)
	}
}

func (n *node) await(name string, want int) {
	n.t.Helper()
	testenv.Eventually(n.t, name+" to reach its value", func() bool { return n.value(name) == want })
}

func (n *node) awaitLog(text string) {
	n.t.Helper()
	testenv.Eventually(n.t, "the log to say "+text, func() bool { return strings.Contains(n.logged.String(), text) })
}

func pattern(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8), byte(n >> 16)}).Read(p)
	return p
}

func mustWrite(t testing.TB, w io.Writer, p []byte) {
	t.Helper()
	if _, err := w.Write(p); err != nil {
		t.Fatal(err)
	}
}

// goWrite writes in the background, and yields the outcome.
func goWrite(w io.Writer, p []byte) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := w.Write(p)
		done <- err
	}()
	return done
}

func mustFinish(t testing.TB, written <-chan error) {
	t.Helper()
	if err := <-written; err != nil {
		t.Fatal(err)
	}
}

func mustRead(t testing.TB, r io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes read are not those written", len(want))
	}
}

// mustBorrow reads n bytes by ReadBuffers. The caller releases them.
func mustBorrow(t testing.TB, s stack.Socket, n int) (got stack.Buffers) {
	t.Helper()
	for have := 0; have < n; {
		more, err := s.ReadBuffers(got, n-have)
		if err != nil {
			t.Fatal(err)
		}
		have += more[len(got):].Len()
		got = more
	}
	return got
}

// transfer checks that p passes from one socket to the other.
func transfer(t testing.TB, from, to io.ReadWriter, p []byte) {
	t.Helper()
	done := goWrite(from, p)
	mustRead(t, to, p)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func wantErrorText(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func readError(r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}
