package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/ping"
	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

// pingedPeer starts a service on loopback, and returns its address.
func pingedPeer(t *testing.T, program config.Program, settings ...string) string {
	t.Helper()
	cfg, err := config.Load(config.Sources{Name: "osd.3", Set: settings})
	if err != nil {
		t.Fatal(err)
	}
	service, err := cfg.Start(program)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { service.Close() })
	addr, err := service.Messenger.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return addr.String()
}

// foreignPeer greets each socket with the given text, and then only reads.
func foreignPeer(t *testing.T, greeting string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.Copy(conn, strings.NewReader(greeting))
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// closedPort returns the address of a socket that does not listen, and that holds its port against other tests.
func closedPort(t *testing.T) string {
	t.Helper()
	conn, err := net.Dial("tcp", foreignPeer(t, ""))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}

// wantPing checks the steps that are not "ok", the last step, the exit status, and some text of the output.
func wantPing(t *testing.T, args, last, notOK, text string) {
	t.Helper()
	out, err := msgrctl(t, strings.Fields("ping --timeout "+testenv.Patience.String()+" "+args)...)
	var gotLast string
	var gotNotOK []string
	for line := range strings.Lines(out) {
		words := strings.Fields(line)
		if gotLast = words[0]; words[1] != "ok" {
			gotNotOK = append(gotNotOK, words[0]+" "+words[1])
		}
	}
	if gotLast != last || strings.Join(gotNotOK, ", ") != notOK || (err != nil) != strings.HasSuffix(notOK, "failed") || !strings.Contains(out, text) {
		t.Errorf("ping %s: got %v and\n%swant the last step %q, with %q and %q", args, err, out, last, notOK, text)
	}
}

func TestPingNamesTheStepThatFails(t *testing.T) {
	t.Parallel()
	key, otherKey := filepath.Join(t.TempDir(), "keyring"), filepath.Join(t.TempDir(), "keyring")
	for _, path := range []string{key, otherKey} {
		if _, err := msgrctl(t, "keygen", "client.admin", "-o", path); err != nil {
			t.Fatal(err)
		}
	}
	answers := config.Program{Handler: ping.Handler(nil)}
	plain, keyed := pingedPeer(t, answers), pingedPeer(t, answers, "keyring="+key)
	const rdma = " --stack rdma --set ms_async_rdma_provider=shm"
	closes := config.Program{Handler: func(_ context.Context, c *messenger.Conn, _ *messenger.Message) { c.Close() }}
	refuses := config.Program{Admit: func(messenger.Peer) error { return errors.New("not\x1b[2J today") }}

	for name, tt := range map[string]struct{ args, last, notOK, text string }{
		"all is well":      {plain, "large", "", "10 of 1.0 MiB"},
		"by name":          {strings.Replace(plain, "127.0.0.1", "localhost", 1), "large", "", "localhost is "},
		"in Ceph's form":   {"v2:" + plain + "/0", "large", "", "the peer is osd.3"},
		"with a key":       {keyed + " --set keyring=" + key, "large", "", "secure mode"},
		"on RDMA":          {pingedPeer(t, answers, "ms_type=rdma", "ms_async_rdma_provider=shm") + rdma, "large", "", "shm"},
		"with fallback":    {plain + rdma + " --set ms_async_rdma_fallback=true", "large", "rdma fallback", "plain TCP"},
		"a small limit":    {pingedPeer(t, answers, "ms_max_message_size=300K"), "large", "", "10 of 256 KiB"},
		"no handler":       {pingedPeer(t, config.Program{}), "large", "small unanswered, large unanswered", "is alive"},
		"a strict handler": {pingedPeer(t, closes), "small", "small unanswered", "closed the connection"},

		"no port":         {"127.0.0.1", "name", "name failed", "HOST:PORT"},
		"a closed port":   {closedPort(t), "socket", "socket failed", "nothing listens"},
		"the same, RDMA":  {closedPort(t) + rdma, "socket", "socket failed", "nothing listens"},
		"another stack":   {plain + rdma, "rdma", "rdma failed", "ms_type=async+posix"},
		"another service": {foreignPeer(t, "SSH-2.0\r\n"), "handshake", "handshake failed", "SSH"},
		"a frozen peer":   {foreignPeer(t, "") + " --timeout 2s", "handshake", "handshake failed", "no answer in 2s"},
		"no key":          {keyed, "authentication", "authentication failed", "give a keyring"},
		"a wrong key":     {keyed + " --set keyring=" + otherKey, "authentication", "authentication failed", "another key"},
		"not admitted":    {pingedPeer(t, refuses), "authentication", "authentication failed", `\x1b[2J today`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantPing(t, tt.args, tt.last, tt.notOK, tt.text)
		})
	}
}

func TestPingSendsOnlyWhatItSays(t *testing.T) {
	var messages atomic.Int32
	addr := pingedPeer(t, config.Program{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		messages.Add(1)
		ping.Handler(nil)(ctx, c, m)
	}})
	wantPing(t, addr+" --no-messages", "authentication", "", "asks for no key")
	out, err := msgrctl(t, "ping", addr, "--json", "--timeout", testenv.Patience.String())
	var got struct {
		Steps       []struct{ Step, Outcome string }
		Provider    string
		MinRTT      float64 `json:"min_rtt_us"`
		BytesPerSec float64 `json:"bytes_per_sec"`
	}
	if err := errors.Join(err, json.Unmarshal([]byte(out), &got)); err != nil {
		t.Fatal(err)
	}
	if len(got.Steps) != 6 || got.Steps[5].Step != "large" || got.Steps[5].Outcome != "ok" || got.Provider != "tcp" || got.MinRTT <= 0 || got.BytesPerSec <= 0 {
		t.Errorf("got %s, want six steps with their figures", out)
	}
	if got := messages.Load(); got != 20 {
		t.Errorf("the handler saw %d messages, want the 20 of the second ping", got)
	}
}

func TestPingIsAnsweredByARealMonitor(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{})
	wantPing(t, cluster.Monitors[0]+" --config "+cluster.Conf, "large", "", "the peer is mon.")
}
