package main

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/router"
)

func pollAt(t *testing.T, second int64, counters string, conns ...messenger.ConnDump) poll {
	p := poll{at: time.Unix(second, 0), dumpedAt: time.Unix(second, 0), diagnosed: true}
	if err := json.Unmarshal([]byte(counters), &p.counters); err != nil {
		t.Fatal(err)
	}
	p.dump.Conns = conns
	return p
}

// wantRows looks for each pattern, in order, in lines whose cells are one space apart.
func wantRows(t *testing.T, screen string, patterns ...string) {
	t.Helper()
	rest := regexp.MustCompile(` +`).ReplaceAllString(screen, " ")
	for _, pattern := range patterns {
		at := regexp.MustCompile(`(?m)^` + pattern + `$`).FindStringIndex(rest)
		if at == nil {
			t.Fatalf("no row %q in its place in\n%s", pattern, screen)
		}
		rest = rest[at[1]:]
	}
}

func TestTopGivesRatesAndPutsTroubleFirst(t *testing.T) {
	conn := func(addr string, received uint64) messenger.ConnDump {
		return messenger.ConnDump{Addr: addr, Name: "osd.1", State: "open", Received: received}
	}
	const twoMessengers = `{"AsyncMessenger::Worker-0": {"msgr_recv_messages": 2100, "msgr_send_messages": 0},
		"AsyncMessenger::Worker-1": {"msgr_recv_messages": 3000}, "other": {"msgr_recv_messages": 9}}`
	services := newServices([]string{"/run/a.asok", "/run/gone.asok"})
	services[0].record(pollAt(t, 10, `{"AsyncMessenger::Worker-0": {"msgr_recv_messages": 100, "msgr_send_messages": 7}}`,
		conn("quiet:1", 0), conn("busy:1", 0), conn("busy:1", 1000), conn("stuck:1", 0)))
	now := pollAt(t, 12, twoMessengers, conn("quiet:1", 2), conn("busy:1", 1100), conn("busy:1", 300), conn("stuck:1", 0))
	now.findings = []stack.Finding{{Cause: stack.PeerNotReading, Peer: "stuck:1", AgeSeconds: 3}}
	services[0].record(now)
	services[1].record(poll{err: errors.New("nobody listens")})

	wantRows(t, layOut(topTables(services), printedWidth, printedHeight, false),
		`1 a - - 2.5k - - - - 1`, // a count that was reset gives no rate
		`1 peer_not_reading 3s stuck:1`, `2 no answer - nobody listens`,
		`1 stuck:1 .* stalled`, `1 busy:1 x2 osd.1 - 200 0 .* open`, `1 quiet:1 osd.1 - 1 0 .* open`)
}

func TestTopShowsARouter(t *testing.T) {
	services := newServices([]string{"r"})
	services[0].record(pollAt(t, 1, `{"Router": {"forward_bytes": 0, "back_bytes": 0}}`))
	now := pollAt(t, 2, `{"Router": {"forward_bytes": 4096, "back_bytes": 10, "streams": 3, "buffer_waiters": 1}}`)
	now.router = &router.Dump{Listen: "r:1", Pool: router.Credits{Total: 8, Free: 6, MinFree: 5}, Peers: []router.PeerDump{
		{Peer: "idle/1", Credits: router.Credits{Total: 2, Free: 2, MinFree: 1}, Streams: make([]router.StreamDump, 1)},
		{Peer: "full/1", Credits: router.Credits{Total: 2}, Waits: 4, Streams: make([]router.StreamDump, 2)},
	}}
	services[0].record(now)
	wantRows(t, layOut(topTables(services), printedWidth, printedHeight, false),
		`1 r:1 3 4Ki 10 1 6 5 8`, `1 full/1 2 4 0 0 2`, `1 idle/1 1 0 2 1 2`)
}

func TestLiveViewFollowsTheWindowAndQuits(t *testing.T) {
	view := &liveView{ctx: t.Context(), services: newServices([]string{"a"}), interval: time.Second}
	view.Update(tea.WindowSizeMsg{Width: 80, Height: 24})
	conns := make([]messenger.ConnDump, 100)
	for i := range conns {
		conns[i].Addr = strconv.Itoa(i)
	}
	if _, next := view.Update(polled{view.services[0], pollAt(t, 1, "{}", conns...)}); next == nil {
		t.Error("a poll did not start the next one")
	}
	if width, height := lipgloss.Size(view.View().Content); width != 80 || height != 24 {
		t.Errorf("the view is %dx%d, want 80x24", width, height)
	}
	if _, next := view.Update(tea.KeyPressMsg{Code: 'q', Text: "q"}); next == nil || next() != tea.Quit() {
		t.Error("q does not quit")
	}
}

func TestTopAndWhyOnAStuckService(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "app.asok")
	start := func(name string, settings ...string) *messenger.Messenger {
		c, err := config.Load(config.Sources{Name: name, Set: append(settings, "ms_type=async+rdma", "ms_async_rdma_provider=shm")})
		must(err)
		s, err := c.Start(config.Program{
			Handler: func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() },
			Logger:  slog.New(slog.DiscardHandler),
		})
		must(err)
		t.Cleanup(func() { s.Close() })
		return s.Messenger
	}
	server := start("osd.1", "admin_socket="+path)
	if got, err := msgrctl(t, "why", path); got != "Nothing is stalled.\n" {
		t.Errorf("before any traffic: got %q and %v", got, err)
	}
	addr, err := server.Listen(t.Context(), "127.0.0.1:0")
	must(err)
	conn, err := start("osd.2").Dial(t.Context(), addr.String())
	must(err)
	for range 4 {
		must(conn.Send(t.Context(), &messenger.Message{}))
	}
	testenv.Eventually(t, "why to blame the handler", func() bool {
		got, err := msgrctl(t, "why", path)
		must(err)
		return strings.Contains(got, "(handler_slow)") && strings.Contains(got, "3 more wait")
	})

	screen, err := msgrctl(t, "top", "--interval=100ms", path, path+".missing")
	if err == nil || !strings.Contains(err.Error(), ".missing") {
		t.Errorf("got error %v, want one that names the missing socket", err)
	}
	wantRows(t, screen, `1 app osd.1 1 0 0 0 0 0 1`, `1 handler_slow .*`, `2 no answer .*`,
		`1 127.0.0.1:\d+ osd.2 shm 0 0 0 3 \d+ stalled`, `1 short_receive .*`)
	if width := lipgloss.Width(screen); width > printedWidth {
		t.Errorf("printed %d columns, want at most %d", width, printedWidth)
	}
}
