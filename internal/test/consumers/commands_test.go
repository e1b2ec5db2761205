package consumers

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// A shape is the JSON type at each path of a reply. An array's elements share one path.
type shape map[string]string

func (s shape) add(path string, value any) {
	s[path] = fmt.Sprintf("%T", value)
	switch value := value.(type) {
	case map[string]any:
		for key, member := range value {
			s.add(path+"/"+key, member)
		}
	case []any:
		for _, element := range value {
			s.add(path+"[]", element)
		}
	}
}

// hasNoElementsAt reports whether path lies inside an array that is empty in s.
func (s shape) hasNoElementsAt(path string) bool {
	for i := range path {
		if strings.HasPrefix(path[i:], "[]") && s[path[:i]] == "[]interface {}" && s[path[:i+2]] == "" {
			return true
		}
	}
	return false
}

func wantSameShape(t *testing.T, when string, got, want shape) {
	t.Helper()
	paths := maps.Clone(got)
	maps.Copy(paths, want)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if got[path] != want[path] && !got.hasNoElementsAt(path) && !want.hasNoElementsAt(path) {
			t.Errorf("%s, %s is %q, want %q", when, path, got[path], want[path])
		}
	}
}

// askEverything runs every command that the socket offers, in both formats.
func (s service) askEverything(t *testing.T) shape {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var help map[string]string
	must(t, s.admin.Call(ctx, "help", nil, &help))
	for _, promised := range []string{
		"help", "version", "get_command_descriptions", "perf dump", "perf schema", "perf reset", "perf histogram dump",
		"perf histogram schema", "counter dump", "counter schema", "config get", "config set", "config show", "config diff",
		"config help", "messenger dump", "messenger diagnose",
	} {
		if help[promised] == "" {
			t.Errorf("help does not list %q", promised)
		}
	}
	arguments := map[string]string{
		"perf reset": "all", "config get": "ms_type",
		"config set": "ms_inject_socket_failures 0", "config unset": "ms_inject_socket_failures",
	}
	if _, err := s.admin.Run(ctx, admin.Compact, "keyring", "reload"); err == nil || !strings.Contains(err.Error(), "no keyring is in use") {
		t.Errorf("a reload without a keyring: %v", err)
	}
	delete(help, "keyring reload")
	all := shape{}
	for _, prefix := range slices.Sorted(maps.Keys(help)) {
		for _, format := range []admin.Format{admin.Compact, admin.Pretty} {
			text, err := s.admin.Run(ctx, format, strings.Fields(prefix+" "+arguments[prefix])...)
			must(t, err)
			var value any
			must(t, json.Unmarshal(text, &value))
			all.add(prefix+" as "+string(format), value)
		}
	}
	return all
}

func TestRepliesKeepTheirShape(t *testing.T) {
	onEachStack(t, func(t *testing.T, msType string) {
		server := start(t, msType, reply)
		alone := server.askEverything(t)
		p := connect(t, server, msType)
		idle := server.askEverything(t)
		p.load(t)
		loaded := server.askEverything(t)
		wantSameShape(t, "with no peer", alone, loaded)
		wantSameShape(t, "with an idle peer", idle, loaded)
	})
}

func (s service) awaitFinding(t *testing.T, cause stack.Cause) {
	t.Helper()
	testenv.Eventually(t, string(cause), func() bool {
		var answer struct{ Findings []stack.Finding }
		must(t, s.admin.Call(t.Context(), "messenger diagnose", nil, &answer))
		return slices.ContainsFunc(answer.Findings, func(f stack.Finding) bool { return f.Cause == cause })
	})
	if page := s.scrape(t); !strings.Contains(page, fmt.Sprintf("\nmsgr_stalls{cause=%q} ", cause)) ||
		strings.Contains(page, fmt.Sprintf("\nmsgr_stalls{cause=%q} 0\n", cause)) {
		t.Errorf("/metrics does not count %s:\n%s", cause, page)
	}
}

func TestBothEndsAnswerWhileTrafficIsStuck(t *testing.T) {
	onEachStack(t, func(t *testing.T, msType string) {
		server := start(t, msType, func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() })
		p := connect(t, server, msType)
		serverBefore, clientBefore := p.server.askEverything(t), p.client.askEverything(t)
		large := messageOf(1 << 20)
		repeat(t, func(ctx context.Context) error { return p.conn.Send(ctx, large) })

		testenv.Eventually(t, "full queues", func() bool { return server.Messenger.Dump().Conns[0].ReadPaused && p.conn.Dump().Waiters == 1 })
		p.server.awaitFinding(t, stack.HandlerSlow)
		p.client.awaitFinding(t, stack.PeerNotReading)
		wantSameShape(t, "at the stuck server", p.server.askEverything(t), serverBefore)
		wantSameShape(t, "at the stuck client", p.client.askEverything(t), clientBefore)
	})
}
