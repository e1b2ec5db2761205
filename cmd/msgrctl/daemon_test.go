package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/stack"
)

func serveCommands(t *testing.T, commands ...admin.Command) string {
	path := filepath.Join(t.TempDir(), "a")
	s, err := admin.Listen(path, admin.Options{Commands: commands})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return path
}

func TestDaemon(t *testing.T) {
	path := serveCommands(t,
		admin.Command{
			Prefix: "say",
			Args:   []admin.Arg{{Name: "word"}, {Name: "loud", Type: admin.Bool, Optional: true}},
			Run: func(_ context.Context, a admin.Args) (any, error) {
				return []any{a.String("word"), a.Bool("loud")}, nil
			},
		},
		admin.Command{Prefix: "hang", Run: func(ctx context.Context, _ admin.Args) (any, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}})
	for _, tt := range []struct{ words, out, err string }{
		{words: "daemon SOCKET say hi", out: "[\n    \"hi\",\n    false\n]\n"},
		{words: "daemon -f json SOCKET say -1", out: `["-1",false]`},
		{words: "daemon SOCKET say hi --loud --format=json", out: `["hi",true]`},
		{words: "daemon SOCKET --format json say -- -f", out: `["-f",false]`},
		{words: "daemon --help", out: "Usage:"},
		{words: "__complete daemon SOCKET perf h", out: "dump\nhistogram\nreset\nschema\n"},
		{words: "daemon SOCKET", err: "usage: msgrctl daemon SOCKET WORDS..."},
		{words: "daemon SOCKET say", err: "word is missing"},
		{words: "daemon SOCKET say hi --format", err: "needs an argument"},
		{words: "daemon SOCKET say hi -f xml", err: `unknown format "xml"`},
		{words: "daemon SOCKET perf reset nothing", err: `no section is named "nothing"`},
		{words: "daemon SOCKET hang --timeout 50ms", err: "waited 50ms"},
		{words: "why SOCKET", err: `unknown command "messenger diagnose"`},
		{words: "top SOCKET -d 1ms", err: "at least 100ms"},
	} {
		out, err := msgrctl(t, strings.Fields(strings.Replace(tt.words, "SOCKET", path, 1))...)
		if !strings.Contains(out, tt.out) || (err == nil) != (tt.err == "") || !strings.Contains(fmt.Sprint(err), tt.err) {
			t.Errorf("%s: got %q and %v, want %q and error %q", tt.words, out, err, tt.out, tt.err)
		}
	}
}

func TestWhyInSentences(t *testing.T) {
	findings := []stack.Finding{{Cause: "its_own", AgeSeconds: 61.2, Detail: "Text \x1b[2J stays\ntext."}}
	for port := range shownPerCause + 2 {
		findings = append(findings, stack.Finding{
			Cause: stack.NoCredits, Peer: fmt.Sprint("10.0.0.1:", port), AgeSeconds: 4.24, Detail: "0 of 8.",
			Advice: "Find out why the peer has stopped reading, or else raise ms_async_rdma_peer_credits.",
		})
	}
	path := serveCommands(t, admin.Command{Prefix: "messenger diagnose",
		Run: admin.Snapshot(func() map[string][]stack.Finding { return map[string][]stack.Finding{"findings": findings} })})
	const want = `Traffic has stopped (its_own).
  For 1m1s: Text \x1b[2J stays\ntext.

Writes wait for RDMA credits (no_credits).
  Peer 10.0.0.1:0, for 4.2s: 0 of 8.
  Peer 10.0.0.1:1, for 4.2s: 0 of 8.
  Peer 10.0.0.1:2, for 4.2s: 0 of 8.
  Peer 10.0.0.1:3, for 4.2s: 0 of 8.
  Peer 10.0.0.1:4, for 4.2s: 0 of 8.
  And 2 more; --all shows them.
  What to do: Find out why the peer has stopped reading, or else raise
    ms_async_rdma_peer_credits.
`
	if got, err := msgrctl(t, "why", path); got != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
	if got, err := msgrctl(t, "why", "--all", path); !strings.Contains(got, "10.0.0.1:6") {
		t.Errorf("with --all: got %v and\n%s", err, got)
	}
}
