package rdma

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const banner = "ceph v2\n"

func dialPlain(t *testing.T, l stack.Listener) net.Conn {
	t.Helper()
	c, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

// plainServer serves TCP until the test ends, and returns its address.
func plainServer(t *testing.T, serve func(net.Conn)) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		l.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			serving.Go(func() {
				defer c.Close()
				serve(c)
			})
		}
	})
	return l.Addr().String()
}

func greetAndEcho(greeting string) func(net.Conn) {
	return func(c net.Conn) {
		_, _ = io.WriteString(c, greeting)
		_, _ = io.Copy(c, c)
	}
}

func TestPlainClientIsToldWhatItDialled(t *testing.T) {
	t.Parallel()
	for first, client := range map[string]string{
		banner: "a messenger on plain TCP", "GET / HTTP/1.1\r\n\r\n": "an HTTP client", "\x16\x03\x01\x02": "a TLS client", "PING\n": "a plain TCP client",
	} {
		b := fakeNode(t, fake.New(), Options{})
		c := dialPlain(t, b.listen())
		mustWrite(t, c, []byte(first))
		line, err := io.ReadAll(c)
		if text := string(line); err != nil || !strings.HasPrefix(text, "msgr-rdma: ") || strings.Index(text, "\n") != len(text)-1 {
			t.Errorf("%s got %q and %v, want one line of notice", client, line, err)
		}
		b.awaitLog("the dialer is " + client)
		b.want("handshake_errors", 1)
	}
}

func TestDialerSaysWhatTheListenerIs(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		dialect string
		serve   func(net.Conn)
		want    string
	}{
		"a posix messenger":            {DialectNative, greetAndEcho(banner), "a messenger on plain TCP; dial it with ms_type=async+posix"},
		"the same in the ceph dialect": {DialectCeph, greetAndEcho(banner), "a messenger on plain TCP"},
		"an echo":                      {DialectNative, greetAndEcho(""), "not on the RDMA stack"},
		"one that hangs up":            {DialectNative, func(net.Conn) {}, "ms_async_rdma_dialect=ceph"},
	} {
		a := fakeNode(t, fake.New(), Options{Dialect: tt.dialect})
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := a.Dial(t.Context(), plainServer(t, tt.serve))
			wantErrorText(t, err, tt.want)
		})
	}
	runSimulated(t, "one that stays silent", func(t *testing.T, on fabric) {
		a, b := on(t, Options{}, Options{})
		silent, err := b.tcp.Listen(t.Context(), b.addr)
		if err != nil {
			t.Fatal(err)
		}
		_, err = a.Dial(t.Context(), silent.Addr().String())
		wantErrorText(t, err, "ms_async_rdma_dialect=ceph")
	})
}

func TestOneListenerTakesBothDialectsAndPlainTCP(t *testing.T) {
	t.Parallel()
	native, b := onShm(t, Options{}, Options{Fallback: true})
	ceph, _ := onShm(t, Options{Dialect: DialectCeph}, Options{})
	listener := b.listen()
	for _, a := range []*node{native, ceph} {
		near, far := a.dial(listener)
		transfer(t, near, far, pattern(1<<20))
		if got := far.Status().RDMA.Dialect; got != a.options.Dialect {
			t.Errorf("the dialect is %s, want %s", got, a.options.Dialect)
		}
	}
	// The second starts as a handshake would, and the third says nothing at all.
	for _, first := range []string{banner + strings.Repeat("x", 200), "msgr", ""} {
		c := dialPlain(t, listener)
		mustWrite(t, c, []byte(first))
		far, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		mustWrite(t, c, []byte("and more"))
		head := mustBorrow(t, far, 2)
		mustRead(t, io.MultiReader(strings.NewReader(string(head.AppendTo(nil))), far), []byte(first+"and more"))
		head.Release()
		transfer(t, far, c, pattern(100))
	}
	b.want("connections_shm", 2)
	b.want("connections_tcp", 3)
}

func TestFallbackDialerReachesPlainListener(t *testing.T) {
	for _, dialect := range []string{DialectNative, DialectCeph} {
		a := fakeNode(t, fake.New(), Options{Fallback: true, Dialect: dialect})
		s, err := a.Dial(t.Context(), plainServer(t, greetAndEcho(banner)))
		if err != nil {
			t.Fatal(err)
		}
		mustRead(t, s, []byte(banner))
		transfer(t, s, s, pattern(100))
		if status := s.Status(); status.Provider != "tcp" || !strings.Contains(status.Reason, "plain TCP") {
			t.Errorf("%s: got %+v, want tcp and its reason", dialect, status)
		}
		s.Close()
	}
}

// withCardAndShm gives a node the providers of auto, with a fake one for the card.
func withCardAndShm(card *fake.Host, shm bool) func(Options) ([]provider, error) {
	return func(o Options) ([]provider, error) {
		found := []provider{{name: "fake", problem: verbs.ErrNoDevice}}
		if card != nil {
			found[0] = provider{name: "fake", verbs: card}
		}
		if !shm {
			return found, nil
		}
		more, err := findProviders(Options{Provider: ProviderShm})
		return append(found, more...), err
	}
}

func TestEachConnectionUsesTheBestThatBothEndsHave(t *testing.T) {
	onShm(t, Options{}, Options{})
	for name, tt := range map[string]struct {
		listenerCard, shm, dialerMay, listenerMay bool
		provider, text                            string // text is in the reason, or else in the error
	}{
		"cards":                   {true, true, true, true, "fake", ""},
		"one card on one host":    {false, true, false, false, "shm", "fake at the listener: no RDMA device"},
		"nothing in common":       {false, false, true, true, "tcp", "fake at the listener: no RDMA device"},
		"the dialer forbids it":   {false, false, false, true, "", "fake at the listener: no RDMA device; to use TCP"},
		"the listener forbids it": {false, false, true, false, "", "tcp at the listener: ms_async_rdma_fallback is false"},
	} {
		t.Run(name, func(t *testing.T) {
			card, peerCard := fake.New(), (*fake.Host)(nil)
			if tt.listenerCard {
				peerCard = card
			}
			a := newNode(t, Options{Fallback: tt.dialerMay}, withCardAndShm(card, tt.shm))
			b := newNode(t, Options{Fallback: tt.listenerMay}, withCardAndShm(peerCard, tt.shm))
			listener := b.listen()
			if tt.provider == "" {
				_, err := a.Dial(t.Context(), listener.Addr().String())
				wantErrorText(t, err, tt.text)
				b.awaitLog("no RDMA device")
				return
			}
			for range 2 {
				near, far := a.dial(listener)
				transfer(t, near, far, pattern(1<<20))
				for _, status := range []stack.Status{near.Status(), far.Status()} {
					if status.Stack != "rdma" || status.Provider != tt.provider || !strings.Contains(status.Reason, tt.text) {
						t.Errorf("got %+v, want provider %s for the reason %q", status, tt.provider, tt.text)
					}
				}
			}
			for _, n := range []*node{a, b} {
				n.want("connections_"+strings.Replace(tt.provider, "fake", ProviderIBVerbs, 1), 2)
				if log := n.logged.String(); tt.dialerMay && (strings.Count(log, "provider chosen") != 1 || !strings.Contains(log, tt.text)) {
					t.Errorf("got the log %q, want the choice once, with its reason", log)
				}
			}
		})
	}
}

func TestCephDialerLearnsWhyItWasRefused(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Dialect: DialectCeph}, Options{})
	b.host.FailCall(fake.NewQueuePair, 1)
	_, err := a.Dial(t.Context(), b.listen().Addr().String())
	wantErrorText(t, err, "fake at the listener: create a queue pair")
}

func TestCephDialectTakesCephsLargestSend(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{Dialect: DialectCeph, BufferSize: chunk.CephSize}, Options{})
	near, far := a.dial(b.listen())
	transfer(t, near, far, pattern(4<<20))
	a.want("tx_chunks", 32)
}

func TestUnfinishedHandshakesAreCounted(t *testing.T) {
	a, b := onFake(fake.Config{})(t, Options{}, Options{})
	listener := b.listen()
	near, _ := a.dial(listener)
	qp := near.(*socket).local
	var native strings.Builder
	native.WriteString(wire.DialerGreeting)
	_ = wire.Hello{Version: 1, Provider: "fake", Window: 8, ChunkSize: 1 << 10, Endpoint: qp}.Message().Send(&native)
	for _, script := range []string{native.String(), string(wire.CephRecord{Endpoint: qp}.Bytes())} {
		for cut := range len(script) + 1 {
			c := dialPlain(t, listener)
			mustWrite(t, c, []byte(script[:cut]))
			if err := c.(*net.TCPConn).CloseWrite(); err != nil {
				t.Fatal(err)
			}
			_ = readError(c) // until the listener hangs up
		}
	}
	b.await("handshakes_pending", 0)
	b.want("handshake_errors", native.Len()+wire.CephRecordSize)
	b.want("active_queue_pair", 1)
}

func TestSilentPeersNeitherStayNorKeepOthersOut(t *testing.T) {
	t.Parallel()
	a, b := onFake(fake.Config{})(t, Options{}, Options{HandshakeTimeout: time.Hour})
	listener := b.listen()
	for range maxPending + 10 {
		dialPlain(t, listener)
	}
	near, far := a.dial(listener)
	transfer(t, near, far, pattern(100))
	if pending := b.value("handshakes_pending"); pending > maxPending {
		t.Errorf("%d handshakes are pending, want at most %d", pending, maxPending)
	}

	brief := fakeNode(t, fake.New(), Options{HandshakeTimeout: 50 * time.Millisecond})
	if err := readError(dialPlain(t, brief.listen())); err != nil {
		t.Errorf("got %v, want the listener to hang up", err)
	}
	brief.awaitLog("did not finish within 50ms")
}
