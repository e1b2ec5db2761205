package router_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/router"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rules(t testing.TB, texts ...string) (list []router.Rule) {
	t.Helper()
	for _, text := range texts {
		rule, err := router.ParseRule(text)
		must(t, err)
		list = append(list, rule)
	}
	return list
}

func startRouter(t testing.TB, addr string, options router.Options) *router.Server {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	r, err := router.Listen(t.Context(), addr, options)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func through(t testing.TB, under stack.Stack, routers ...string) *router.Stack {
	t.Helper()
	s, err := router.NewStack(under, routers)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func tcp(t testing.TB) stack.Stack {
	s := posix.New(posix.Options{})
	t.Cleanup(func() { s.Close() })
	return s
}

const (
	clientIP, otherIP  = "10.0.0.1", "10.0.0.2"
	routerIP, spareIP  = "10.0.1.1", "10.0.1.2"
	serverIP           = "10.0.2.1"
	routerAddr         = routerIP + ":7000"
	spareAddr          = spareIP + ":7000"
	serverAddr         = serverIP + ":6800"
	pipeSize, piece    = 32 << 10, 8 << 10
	moreThanFitsInPath = 1 << 20
)

// A site is a router and a destination in memory, inside a synctest bubble.
type site struct {
	*testing.T
	net      *stacktest.Network
	router   *router.Server
	counters *perfcounters.Registry
	server   stack.Listener
}

func inSite(t *testing.T, options router.Options, test func(s *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := &site{T: t, net: stacktest.NewNetwork(pipeSize), counters: new(perfcounters.Registry)}
		options.Stack, options.Counters, options.BufferSize = s.net.Host(routerIP), s.counters, piece
		if options.Allow == nil {
			options.Allow = rules(t, "10.0.2.0/24:6800-6801")
		}
		s.router = startRouter(t, routerAddr, options)
		server := s.net.Host(serverIP)
		var err error
		s.server, err = server.Listen(t.Context(), serverAddr)
		must(t, err)
		test(s)

		server.Close()
		time.Sleep(time.Hour)
		s.want("streams", 0)
		s.want("handshakes_pending", 0)
		s.want("buffer_waiters", 0)
		s.want("buffers_free", s.counter("buffers"))
		s.wantFindings()
		must(t, s.router.Close())
		if left := s.counters.Snapshot(); len(left) > 0 {
			t.Errorf("Close left %d sections of counters", len(left))
		}
	})
}

func (s *site) source(ip string) *router.Stack { return through(s, s.net.Host(ip), routerAddr) }

func (s *site) connect(source stack.Stack) (near, far stack.Socket) {
	s.Helper()
	return connect(s, source, s.server)
}

func connect(t testing.TB, source stack.Stack, l stack.Listener) (near, far stack.Socket) {
	t.Helper()
	near, err := source.Dial(t.Context(), l.Addr().String())
	must(t, err)
	far, err = l.Accept()
	must(t, err)
	return near, far
}

func (s *site) counter(name string) int64 {
	s.Helper()
	synctest.Wait()
	reading, found := s.counters.Read("Router", name)
	if !found {
		s.Fatalf("no counter %s", name)
	}
	return int64(reading.Count) + reading.Level
}

func (s *site) want(name string, want int64) {
	s.Helper()
	if got := s.counter(name); got != want {
		s.Errorf("%s = %d, want %d", name, got, want)
	}
}

func (s *site) wantFindings(want ...stack.Cause) []stack.Finding {
	s.Helper()
	synctest.Wait()
	findings := s.router.Diagnose()
	var got []stack.Cause
	for _, f := range findings {
		got = append(got, f.Cause)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("got findings %+v, want %v", findings, want)
	}
	return findings
}

func wantText(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("got %q, want it to contain %q", fmt.Sprint(got), part)
		}
	}
}

func pattern(n int) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte(i % 251)
	}
	return p
}

// push writes n bytes in the background. pull finds out whether that worked.
func push(s net.Conn, n int) { go s.Write(pattern(n)) } //nolint:errcheck // see above

func pull(t testing.TB, s net.Conn, n int) {
	t.Helper()
	got := make([]byte, n)
	if _, err := io.ReadFull(s, got); err != nil || !bytes.Equal(got, pattern(n)) {
		t.Errorf("did not read the %d bytes that were written: %v", n, err)
	}
}

func TestSuiteOverTCP(t *testing.T) {
	r := startRouter(t, "127.0.0.1:0", router.Options{Stack: tcp(t), Allow: rules(t, "127.0.0.1")})
	stacktest.Run(t, through(t, tcp(t), r.Addr().String()), tcp(t), "127.0.0.1:0")
}

func TestSuiteFromTCPToAnotherStack(t *testing.T) {
	n := stacktest.NewNetwork(0)
	r := startRouter(t, "127.0.0.1:0", router.Options{
		Stack: tcp(t), NextStack: n.Host(routerIP), Allow: rules(t, serverIP), PeerBufferCredits: 2})
	stacktest.Run(t, through(t, tcp(t), r.Addr().String()), n.Host(serverIP), serverIP+":0")
}

func TestSocketStandsForTheDestination(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		near, far := s.connect(s.source(clientIP))
		if addr, router := near.RemoteAddr().(*net.TCPAddr), near.Status().Router; addr.String() != serverAddr || router != routerAddr {
			s.Errorf("got %v through %s, want %s through %s", addr, router, serverAddr, routerAddr)
		}
		push(near, 100_000)
		push(far, 1) // a byte with nothing behind it
		pull(s, far, 100_000)
		pull(s, near, 1)
		s.want("forward_bytes", 100_000)
		s.want("back_bytes", 1)
		s.want("streams", 1)
		s.want("streams_opened", 1)
	})
}

func TestLastWordsOutliveAFailedWrite(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		near, far := s.connect(s.source(clientIP))
		push(near, moreThanFitsInPath)
		_, err := far.Write(pattern(2 * pipeSize))
		must(s, err)
		far.Close()
		time.Sleep(time.Second)
		pull(s, near, 2*pipeSize)
	})
}

func TestRefusalsReachTheDialer(t *testing.T) {
	var log bytes.Buffer
	options := router.Options{
		MaxStreams: 1, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		Allow: rules(t, "10.0.2.0/24:6800-6801", "0.0.0.0/0:80", "::/0:80"),
	}
	inSite(t, options, func(s *site) {
		source := s.source(clientIP)
		forbidden := []string{
			serverIP + ":6799", serverIP + ":6802", "10.0.3.1:6800", "[::ffff:10.0.3.1]:6800",
			"0.0.0.0:80", "[::]:80", "[::ffff:0.0.0.0]:80",
		}
		for _, addr := range forbidden {
			_, err := source.Dial(s.Context(), addr)
			if !errors.Is(err, router.ErrNotAllowed) {
				s.Errorf("dial %s: got %v, want ErrNotAllowed", addr, err)
			}
			wantText(s, err, routerAddr, addr+" is not on the router's allow-list")
			synctest.Wait()
		}
		s.want("refused_not_allowed", int64(len(forbidden)))
		if got := strings.Count(log.String(), "\n"); got != 1 {
			s.Errorf("logged %d lines, want 1:\n%s", got, &log)
		}

		_, err := source.Dial(s.Context(), serverIP+":6801")
		wantText(s, err, "cannot reach "+serverIP+":6801", "connection refused")
		s.want("refused_unreachable", 1)

		s.net.Stall(routerIP, serverIP)
		_, err = source.Dial(s.Context(), serverAddr)
		wantText(s, err, "cannot reach "+serverAddr, "deadline")
		s.net.Resume(routerIP, serverIP)
		s.want("refused_unreachable", 2)

		_, err = source.Dial(s.Context(), "[::ffff:"+serverIP+"]:6800")
		must(s, err)
		_, err = source.Dial(s.Context(), serverAddr)
		wantText(s, err, "limit of 1 streams")
		s.want("refused_full", 1)
	})
}

func TestNameIsJudgedByItsAddress(t *testing.T) {
	l, err := tcp(t).Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	name := fmt.Sprint("localhost:", l.Addr().(*net.TCPAddr).Port)
	dial := func(allow string) (stack.Socket, error) {
		r := startRouter(t, "127.0.0.1:0", router.Options{Stack: tcp(t), Allow: rules(t, allow)})
		return through(t, tcp(t), r.Addr().String()).Dial(t.Context(), name)
	}
	if _, err := dial("127.0.0.2"); !errors.Is(err, router.ErrNotAllowed) {
		t.Errorf("got %v, want ErrNotAllowed", err)
	}
	near, err := dial("127.0.0.1")
	must(t, err)
	if got, want := near.RemoteAddr().String(), l.Addr().String(); got != want {
		t.Errorf("RemoteAddr = %s, want %s", got, want)
	}
}

func TestDialFailsOverAndStaysThere(t *testing.T) {
	for name, fail := range map[string]func(*site){
		"dead":   func(s *site) { s.router.Close() },
		"silent": func(s *site) { s.net.Stall(clientIP, routerIP) },
		"mute": func(s *site) {
			s.router.Close()
			_, err := s.net.Host(routerIP).Listen(s.Context(), routerAddr)
			must(s, err)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &site{T: t, net: stacktest.NewNetwork(0)}
			s.router = startRouter(t, routerAddr, router.Options{Stack: s.net.Host(routerIP), Allow: rules(t, serverIP)})
			spare := startRouter(t, spareAddr, router.Options{Stack: s.net.Host(spareIP), Allow: rules(t, serverIP)})
			_, err := s.net.Host(serverIP).Listen(t.Context(), serverAddr)
			must(t, err)
			source := through(t, s.net.Host(clientIP), routerAddr, " "+spareAddr, "")
			dial := func(want string, most time.Duration) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				began := time.Now()
				near, err := source.Dial(ctx, serverAddr)
				must(t, err)
				if got, took := near.Status().Router, time.Since(began); got != want || took > most {
					t.Errorf("%s: went through %s in %v, want %s within %v", name, got, took, want, most)
				}
			}
			dial(routerAddr, 0)
			fail(s)
			dial(spareAddr, time.Second)
			dial(spareAddr, 0)
			spare.Close()
			_, err = source.Dial(t.Context(), serverAddr)
			wantText(t, err, "through "+routerAddr, "through "+spareAddr)
		})
	}
}

func TestWrongPortIsNamed(t *testing.T) {
	inSite(t, router.Options{}, func(s *site) {
		go func() {
			if far, err := s.server.Accept(); err == nil {
				_, _ = far.Write([]byte("ceph v2\n"))
			}
		}()
		_, err := through(s, s.net.Host(clientIP), serverAddr).Dial(s.Context(), serverAddr)
		wantText(s, err, `"ceph v2\n"`, "check that a router listens there")

		direct, err := s.net.Host(clientIP).Dial(s.Context(), routerAddr)
		must(s, err)
		_, err = direct.Write([]byte("GET / HTTP/1.1\r\n"))
		must(s, err)
		answer, _ := io.ReadAll(direct)
		wantText(s, string(answer), "GET / HT", "ms_routers")
		s.want("refused_bad_request", 1)
	})
}

func TestSilentSocketsAreCappedAndExpire(t *testing.T) {
	inSite(t, router.Options{MaxHandshakes: 4}, func(s *site) {
		for range 20 {
			_, err := s.net.Host(otherIP).Dial(s.Context(), routerAddr)
			must(s, err)
		}
		s.want("handshakes_pending", 4)
		s.want("handshakes_failed", 16)
		s.wantFindings()
		near, far := s.connect(s.source(clientIP))

		time.Sleep(2 * time.Second)
		wantText(s, s.wantFindings(stack.HandshakesPending)[0].Peer, otherIP)
		time.Sleep(8 * time.Second)
		s.want("handshakes_pending", 0)
		s.want("handshakes_failed", 20)

		time.Sleep(time.Hour) // the deadline was for the handshake only
		push(near, 10)
		pull(s, far, 10)
	})
}

func TestBadSettingsAreRefused(t *testing.T) {
	host, allow := stacktest.NewNetwork(0).Host(routerIP), rules(t, serverIP)
	for want, options := range map[string]router.Options{
		"allow-list is empty": {Stack: host},
		"Stack is not set":    {Allow: allow},
		"Buffers -1":          {Stack: host, Allow: allow, Buffers: -1},
		"at least 4096":       {Stack: host, Allow: allow, BufferSize: 1},
		"exceed the pool":     {Stack: host, Allow: allow, Buffers: 4, PeerBufferCredits: 5},
	} {
		_, err := router.Listen(t.Context(), routerAddr, options)
		wantText(t, err, want)
	}
	for want, routers := range map[string][]string{
		"is empty":                {" "},
		`"gate" is not HOST:PORT`: {routerAddr, "gate"},
		`"gate:0" is not`:         {"gate:0"},
	} {
		_, err := router.NewStack(host, routers)
		wantText(t, err, want)
	}
}

type diagnosing struct {
	stack.Stack
	cause stack.Cause
}

func (d diagnosing) Diagnose() []stack.Finding { return []stack.Finding{{Cause: d.cause}} }

func TestFindingsOfStacksArePassedOn(t *testing.T) {
	host := stacktest.NewNetwork(0).Host(routerIP)
	in, out := diagnosing{host, stack.NoCredits}, diagnosing{host, stack.RxChunksHeld}
	r := startRouter(t, routerAddr, router.Options{Stack: in, NextStack: out, Allow: rules(t, serverIP)})
	wantText(t, r.Diagnose(), "no_credits", "rx_chunks_held")
	wantText(t, through(t, in, routerAddr).Diagnose(), "no_credits")
}
