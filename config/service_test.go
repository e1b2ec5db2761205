package config

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

const loopback = "public_addr=127.0.0.1"

func echo(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	_ = c.Reply(ctx, m.TID, &messenger.Message{Front: m.Front}) // the caller notices
}

func connect(t *testing.T, client, server *Service) *messenger.Conn {
	t.Helper()
	conn, err := client.Messenger.Dial(t.Context(), must(server.Listen(t.Context())).String())
	if err != nil {
		t.Fatal(err)
	}
	if err := call(t, conn, "hello"); err != nil {
		t.Fatal(err)
	}
	return conn
}

func call(t *testing.T, conn *messenger.Conn, text string) error {
	reply, err := conn.Call(t.Context(), &messenger.Message{Front: []byte(text)})
	if err != nil {
		return err
	}
	defer reply.Release()
	if string(reply.Front) != text {
		t.Errorf("got the reply %q, want %q", reply.Front, text)
	}
	return nil
}

func ask(t *testing.T, socket, words string) (string, error) {
	reply, err := admin.Client{Path: socket}.Run(t.Context(), admin.Compact, strings.Fields(words)...)
	return string(reply), err
}

func wantReply(t *testing.T, socket, words string, parts ...string) {
	t.Helper()
	got, err := ask(t, socket, words)
	for _, part := range parts {
		if !strings.Contains(got, part) || !json.Valid([]byte(got)) {
			t.Errorf("%s: got %s and %v, want JSON with %s in it", words, got, err, part)
		}
	}
}

func TestServiceOnEachStack(t *testing.T) {
	for name, inDump := range map[string]string{"posix": `"rdma":null`, "rdma": `"provider":"shm"`} {
		t.Run(name, func(t *testing.T) {
			socket := socketPath(t)
			// Ceph's values for "no limit" must work as they are.
			common := []string{"ms_type=" + name, "ms_async_rdma_provider=shm", "ms_async_rdma_receive_buffers=0", "ms_dispatch_throttle_bytes=0"}
			own := admin.Command{Prefix: "mine", Run: admin.Snapshot(func() int { return 42 })}
			server := start(t, Program{Handler: echo, Commands: []admin.Command{own}},
				append(common, loopback, "admin_socket="+socket, "admin_socket_mode=0660", "metrics_listen=127.0.0.1:0")...)
			connect(t, start(t, Program{}, common...), server)

			wantReply(t, socket, "messenger dump", `"stack":"`+name+`"`, `"name":"client.admin"`, inDump)
			wantReply(t, socket, "messenger diagnose", `{"findings":[]}`)
			wantReply(t, socket, "perf dump", `"msgr_recv_messages":1`)
			wantReply(t, socket, "mine", "42")
			if mode := must(os.Stat(socket)).Mode().Perm(); mode != 0o660 {
				t.Errorf("the socket's mode is %v, want 0660", mode)
			}
			web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
			response, err := web.Get("http://" + server.MetricsAddr().String() + "/metrics")
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if page := string(must(io.ReadAll(response.Body))); !strings.Contains(page, "msgr_worker_recv_messages_total") {
				t.Errorf("/metrics lacks the messenger's counters:\n%s", page)
			}

			if err := server.Close(); err != nil {
				t.Fatal(err)
			}
			if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) || len(server.Counters.Snapshot()) != 0 {
				t.Errorf("after Close: the socket gives %v, and %d sections are left", err, len(server.Counters.Snapshot()))
			}
		})
	}
}

func TestFailedStartLeavesNothing(t *testing.T) {
	counters := new(perfcounters.Registry)
	c := mustLoad(t, Sources{Set: []string{
		"ms_type=rdma", "ms_async_rdma_provider=shm", "metrics_listen=127.0.0.1:0", "admin_socket=" + write(t, "taken", ""),
	}})
	_, err := c.Start(Program{Counters: counters})
	wantError(t, "a file at the socket's path", err, "admin_socket", "taken")
	if left := counters.Snapshot(); len(left) != 0 {
		t.Errorf("the section %s is left", left[0].Name)
	}
	_, err = start(t, Program{}).Listen(t.Context())
	wantError(t, "Listen with no address", err, "public_addr is not set")
}

func TestProgramsOwnStack(t *testing.T) {
	network := stacktest.NewNetwork(0)
	on := func(host string, set ...string) Sources {
		return Sources{Set: set, Stacks: map[string]StackFunc{
			"memory": func(*perfcounters.Registry, *slog.Logger) (stack.Stack, error) { return network.Host(host), nil },
			"broken": func(*perfcounters.Registry, *slog.Logger) (stack.Stack, error) { return nil, io.ErrClosedPipe },
		}}
	}
	server := startFrom(t, on("192.0.2.1", "ms_type=memory", "public_addr=192.0.2.1:7"), Program{Handler: echo, Logger: slog.New(slog.DiscardHandler)})
	connect(t, startFrom(t, on("192.0.2.2", "ms_type=async+Memory"), Program{}), server)
	if network.Sent("192.0.2.2", "192.0.2.1") == 0 {
		t.Error("nothing crossed the program's own stack")
	}

	_, err := Load(on("", "ms_type=memroy"))
	wantError(t, "a misspelt stack", err, "the nearest is memory")
	_, err = Load(Sources{Set: []string{"ms_type=memory"}})
	wantError(t, "another Config's stack", err, "no such stack")
	_, err = Load(Sources{Stacks: map[string]StackFunc{"rdma": on("").Stacks["memory"]}})
	wantError(t, "a name that is taken", err, "async+rdma")
	if _, err = mustLoad(t, on("", "ms_type=broken")).Start(Program{}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a stack that fails: got %v", err)
	}
}

func TestPolicyTakesTheConfiguredLimits(t *testing.T) {
	lossless := func(messenger.Peer) messenger.Policy { return messenger.Policy{Delivery: messenger.Lossless} }
	server := start(t, Program{Handler: echo, Policy: lossless}, loopback)
	for _, p := range []Program{{}, {Policy: lossless}} {
		conn := connect(t, start(t, p, "ms_max_message_size=8"), server)
		if err := call(t, conn, "123456789"); !errors.Is(err, messenger.ErrTooLarge) || !conn.Lossless() {
			t.Errorf("got %v on a Conn with Lossless %v, want ErrTooLarge on a lossless one", err, conn.Lossless())
		}
	}
}

func TestKeyringMakesConnsSecure(t *testing.T) {
	var keys cephx.Keyring
	path := filepath.Join(t.TempDir(), "client.admin.keyring")
	if err := errors.Join(keys.Generate("client.admin", cephx.AES), keys.WriteFile(path)); err != nil {
		t.Fatal(err)
	}
	keyring := "keyring=" + path + ".missing, " + filepath.Dir(path) + "/$name.keyring"
	server := start(t, Program{Handler: echo, Logger: slog.New(slog.DiscardHandler)}, loopback, keyring)
	conn := connect(t, start(t, Program{}, keyring), server)
	if mode := conn.Dump().Mode; mode != messenger.ModeSecure {
		t.Errorf("got the mode %s, want secure", mode)
	}
	_, err := start(t, Program{}).Messenger.Dial(t.Context(), conn.RemoteAddr().String())
	wantError(t, "a peer with no key", err, "cephx")
}

func TestConfigCommands(t *testing.T) {
	socket := socketPath(t)
	t.Setenv("MSGR_MS_TCP_RCVBUF", "128K")
	startFrom(t, Sources{
		Defaults: []string{"ms_tcp_rcvbuf=1K"}, Set: []string{"admin_socket=" + socket},
		File: write(t, "a.conf", "[global]\nms tcp rcvbuf = 64K\nms crc header = false\nkey = secret"),
	}, Program{})

	wantReply(t, socket, "config show", `"ms_type":"async+posix"`, `"ms_tcp_rcvbuf":"131072"`)
	wantReply(t, socket, "config get MS-TYPE", `{"ms_type":"async+posix"}`)
	wantReply(t, socket, "config help ms_inject_delay_max", `"default":"1"`, `"can_update_at_runtime":true`)
	wantReply(t, socket, "config help", `"name":"ms_type"`, `"name":"keyring"`)
	wantReply(t, socket, "config set ms_inject_delay_max 20 ms", `{"success":"ms_inject_delay_max = 0.02"}`)
	wantReply(t, socket, "config diff", `{"diff":{"admin_socket":{"default":"","cmdline":"`+socket+`","final":"`+socket+`"},`+
		`"ms_inject_delay_max":{"default":"1","override":"20 ms","final":"0.02"},`+
		`"ms_tcp_rcvbuf":{"default":"0","program":"1K","file":"64K","env":"128K","final":"131072"}},"ignored":["ms_crc_header"]}`)
	for words, want := range map[string]syscall.Errno{
		"config get fsid":                   syscall.ENOENT,
		"config help ms_typ":                syscall.ENOENT,
		"config set ms_type rdma":           syscall.EPERM,
		"config unset ms_type":              syscall.EPERM,
		"config set ms_inject_delay_max 8x": syscall.EINVAL,
	} {
		if _, err := ask(t, socket, words); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", words, err, want)
		}
	}
	wantReply(t, socket, "config show", `"ms_type":"async+posix"`, `"ms_inject_delay_max":"0.02"`)
	wantReply(t, socket, "config unset ms_inject_delay_max", "{}")
	wantReply(t, socket, "config get ms_inject_delay_max", `"1"`)
}

func TestConfigSetActsOnOpenConns(t *testing.T) {
	socket, quiet := socketPath(t), slog.New(slog.DiscardHandler)
	server := start(t, Program{Handler: echo, Logger: quiet}, loopback)
	client := start(t, Program{Logger: quiet}, "admin_socket="+socket)
	conn := connect(t, client, server)
	wantReply(t, socket, "config set ms_inject_socket_failures 1", "success")
	wantError(t, "a call under injected failures", call(t, conn, "x"), "messenger")
	wantReply(t, socket, "config unset ms_inject_socket_failures", "{}")
	connect(t, client, server)
}

func TestStallReachesTheAdminSocket(t *testing.T) {
	socket := socketPath(t)
	stuck := func(ctx context.Context, _ *messenger.Conn, _ *messenger.Message) { <-ctx.Done() }
	server := start(t, Program{Handler: stuck, Logger: slog.New(slog.DiscardHandler)}, loopback, "admin_socket="+socket)
	conn := must(start(t, Program{}).Messenger.Dial(t.Context(), must(server.Listen(t.Context())).String()))
	for range 2 {
		if err := conn.Send(t.Context(), &messenger.Message{}); err != nil {
			t.Fatal(err)
		}
	}
	testenv.Eventually(t, "handler_slow", func() bool {
		return strings.Contains(must(ask(t, socket, "messenger diagnose")), `"cause":"handler_slow"`)
	})
}

func TestRouterFromTCPToRDMA(t *testing.T) {
	socket := socketPath(t)
	const shm = "ms_async_rdma_provider=shm"
	r, err := mustLoad(t, Sources{Set: []string{
		"ms_router_listen=127.0.0.1:0", "ms_router_allow=127.0.0.1", "ms_router_next_type=rdma", shm,
		"ms_async_rdma_peer_credits=9", "ms_router_buffers=50", "ms_router_buffer_size=8K", "admin_socket=" + socket,
	}}).StartRouter(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	server := start(t, Program{Handler: echo}, loopback, "ms_type=rdma", shm)
	connect(t, start(t, Program{}, "ms_routers="+r.Addr().String()), server)

	wantReply(t, socket, "router dump", `"buffer_size":8192`, `"pool":{"total":50`, `"credits":{"total":9`, `"in":"tcp"`, `"out":"shm"`)
	wantReply(t, socket, "messenger diagnose", `{"findings":[]}`)
	wantReply(t, socket, "perf dump", `"streams_opened":1`, `"connections_shm":1`)
	if _, err := ask(t, socket, "config set ms_inject_socket_failures 1"); !errors.Is(err, syscall.EPERM) {
		t.Errorf("config set in a router: got %v, want a refusal", err)
	}
}
