package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/router"
)

func TestRouterRunsUntilItIsStopped(t *testing.T) {
	tcp := posix.New(posix.Options{})
	defer tcp.Close()
	destination, err := tcp.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	socket := filepath.Join(t.TempDir(), "a")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	printed, out := io.Pipe()
	root := newRootCommand()
	root.SetOut(out)
	root.SetErr(t.Output())
	root.SetArgs([]string{
		"router", "--listen", "127.0.0.1:0", "--allow", destination.Addr().String(), "--allow", "127.0.0.2:1,2",
		"--admin-socket", socket, "--set", "ms_router_peer_buffer_credits=3",
	})
	go func() { out.CloseWithError(root.ExecuteContext(ctx)) }()
	lines := bufio.NewReader(printed)
	line, err := lines.ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}

	routed, err := router.NewStack(tcp, []string{strings.TrimSpace(strings.TrimPrefix(line, "listening on "))})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := routed.Dial(ctx, destination.Addr().String()); err != nil {
		t.Error(err)
	}
	if _, err := routed.Dial(ctx, "127.0.0.2:3"); !errors.Is(err, router.ErrNotAllowed) {
		t.Errorf("a port that is not on the list: got %v", err)
	}
	if dump, err := msgrctl(t, "daemon", socket, "-f", "json", "router", "dump"); !strings.Contains(dump, `"credits":{"total":3,`) {
		t.Errorf("router dump: got %s and %v, want a source with 3 credits", dump, err)
	}

	stop()
	if _, err := io.ReadAll(lines); err != nil {
		t.Errorf("the command ended with %v", err)
	}
	if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the admin socket is left: %v", err)
	}
}
