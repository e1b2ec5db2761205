package rpcconfig_test

import (
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"weak"

	pb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnwardClientsGetReloadedKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keyring")
	newKey := func() {
		var keys cephx.Keyring
		check(t, keys.Generate("client.admin", cephx.AES256K))
		check(t, keys.WriteFile(path))
	}
	newKey()
	proxy, _ := startServer(t, "keyring: "+path)
	newKey()
	_, addr := startServer(t, "keyring: "+path)

	before := must(proxy.NewClient(addr, rpc.ClientOptions{}))
	defer before.Close()
	check(t, proxy.Service.ReloadKeyring())
	after := must(proxy.NewClient(addr, rpc.ClientOptions{}))
	defer after.Close()
	for when, client := range map[string]*rpc.Client{"before": before, "after": after} {
		if _, err := pb.NewHealthClient(client).Check(t.Context(), &pb.HealthCheckRequest{}); err != nil {
			t.Errorf("a client made %s the reload: %v", when, err)
		}
	}
}

func TestAdminSocketShowsOnwardClients(t *testing.T) {
	socket := admin.Client{Path: filepath.Join(t.TempDir(), "s")}
	proxy, _ := startServer(t, "ms_max_backoff: 0.1\nadmin_socket: "+socket.Path)
	next, addr := startServer(t, "")
	client := must(proxy.NewClient(addr, rpc.ClientOptions{}))
	defer client.Close()
	must(pb.NewHealthClient(client).Check(t.Context(), &pb.HealthCheckRequest{}))

	var dump messenger.Dump
	check(t, socket.Call(t.Context(), "messenger dump", nil, &dump))
	if len(dump.Conns) != 1 || dump.Conns[0].Addr != addr {
		t.Errorf("got the connections %+v, want one to %s", dump.Conns, addr)
	}
	check(t, next.Close())
	testenv.Eventually(t, "the failing dials to be reported", func() bool {
		var answer struct{ Findings []stack.Finding }
		check(t, socket.Call(t.Context(), "messenger diagnose", nil, &answer))
		return slices.ContainsFunc(answer.Findings, func(f stack.Finding) bool { return f.Cause == stack.DialFailing && f.Peer == addr })
	})
	var past struct{ History []messenger.Incident }
	check(t, socket.Call(t.Context(), "messenger history", nil, &past))
	if !slices.ContainsFunc(past.History, func(i messenger.Incident) bool { return i.Peer == addr }) {
		t.Errorf("got the history %+v, want the failed dials to %s", past.History, addr)
	}
}

func TestServerDoesNotKeepClosedClients(t *testing.T) {
	proxy, addr := startServer(t, "")
	client := must(proxy.NewClient(addr, rpc.ClientOptions{}))
	m := weak.Make(client.Messenger())
	check(t, client.Close())
	testenv.Eventually(t, "the client to be collected", func() bool {
		runtime.GC()
		return m.Value() == nil
	})
}
