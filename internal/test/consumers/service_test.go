package consumers

import (
	"context"
	"log/slog"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

const worker = "AsyncMessenger::Worker-0"

func TestMain(m *testing.M) {
	testenv.RunAtOnce(6) // most of them wait for a tool's next sample
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A service is what package config gives a program.
type service struct {
	*config.Service
	admin admin.Client
}

func start(t *testing.T, msType string, handler messenger.Handler) service {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a")
	c, err := config.Load(config.Sources{Set: []string{
		"ms_type=" + msType, "ms_async_rdma_provider=shm", "admin_socket=" + path, "metrics_listen=127.0.0.1:0",
	}})
	must(t, err)
	s, err := c.Start(config.Program{
		Handler: handler, Logger: slog.New(slog.DiscardHandler),
		Policy: func(messenger.Peer) messenger.Policy { return messenger.Policy{Delivery: messenger.Lossless} },
	})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return service{s, admin.Client{Path: path}}
}

// A pair is a server and a client that is connected to it.
type pair struct {
	server, client service
	conn           *messenger.Conn
}

func connect(t *testing.T, server service, msType string) pair {
	t.Helper()
	addr, err := server.Messenger.Listen(t.Context(), "127.0.0.1:0")
	must(t, err)
	client := start(t, msType, nil)
	conn, err := client.Messenger.Dial(t.Context(), addr.String())
	must(t, err)
	testenv.Eventually(t, "the server's end", func() bool { return len(server.Messenger.Dump().Conns) == 1 })
	return pair{server, client, conn}
}

func reply(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	_ = c.Reply(ctx, m.TID, &messenger.Message{}) // the caller sees a failure
}

func messageOf(size int) *messenger.Message {
	return &messenger.Message{Data: stack.Buffers{stack.Borrow(make([]byte, size))}}
}

func (p pair) call(ctx context.Context, m *messenger.Message) error {
	answer, err := p.conn.Call(ctx, m)
	if err == nil {
		answer.Release()
	}
	return err
}

// repeat runs step until the test ends.
func repeat(t *testing.T, step func(context.Context) error) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for t.Context().Err() == nil {
			if err := step(t.Context()); err != nil && t.Context().Err() == nil {
				t.Error(err)
				return
			}
		}
	})
}

// load keeps small and large calls going until the test ends.
func (p pair) load(t *testing.T) {
	t.Helper()
	for _, m := range []*messenger.Message{messageOf(64), messageOf(256 << 10)} {
		must(t, p.call(t.Context(), m))
		repeat(t, func(ctx context.Context) error { return p.call(ctx, m) })
	}
}

const calls = 100

// served returns a server that has answered exactly that many calls.
func served(t *testing.T, msType string) pair {
	t.Helper()
	p := connect(t, start(t, msType, reply), msType)
	for range calls {
		must(t, p.call(t.Context(), messageOf(1000)))
	}
	testenv.Eventually(t, "every message to be counted", func() bool {
		received, _ := p.server.Counters.Read(worker, "msgr_recv_messages")
		return received.Count == calls
	})
	return p
}

func onEachStack(t *testing.T, test func(t *testing.T, msType string)) {
	t.Parallel()
	t.Run("posix", func(t *testing.T) {
		t.Parallel()
		test(t, "async+posix")
	})
	t.Run("rdma", func(t *testing.T) {
		t.Parallel()
		if runtime.GOOS != "linux" {
			t.Skip("the RDMA stack needs Linux")
		}
		test(t, "async+rdma")
	})
}

// run fails the test unless the program succeeds, and returns all that it printed.
func run(t *testing.T, stdin string, words ...string) string {
	t.Helper()
	testenv.Need(t, words[0])
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", words, err, out)
	}
	return string(out)
}
