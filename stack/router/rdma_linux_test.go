package router_test

import (
	"net/netip"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/router"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func rdmaStack(t *testing.T, options rdma.Options) stack.Stack {
	t.Helper()
	s, err := rdma.New(options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func TestSuiteBetweenTCPAndSharedMemory(t *testing.T) {
	shm := func(t *testing.T) stack.Stack { return rdmaStack(t, rdma.Options{Provider: rdma.ProviderShm}) }
	t.Run("TCP in", func(t *testing.T) {
		r := startRouter(t, "127.0.0.1:0", router.Options{Stack: tcp(t), NextStack: shm(t), Allow: rules(t, "127.0.0.1")})
		stacktest.Run(t, through(t, tcp(t), r.Addr().String()), shm(t), "127.0.0.1:0")
	})
	t.Run("TCP out", func(t *testing.T) {
		r := startRouter(t, "127.0.0.1:0", router.Options{Stack: shm(t), NextStack: tcp(t), Allow: rules(t, "127.0.0.1")})
		stacktest.Run(t, through(t, shm(t), r.Addr().String()), tcp(t), "127.0.0.1:0")
	})
}

func TestLabTCPInSoftRoCEOut(t *testing.T) {
	addr0, addr1 := testenv.Lab(t)
	port := func(addr string) stack.Stack {
		return rdmaStack(t, rdma.Options{Provider: rdma.ProviderIBVerbs, LocalAddr: netip.MustParseAddr(addr)})
	}
	options := router.Options{Stack: tcp(t), NextStack: port(addr0), Allow: rules(t, addr1)}
	first, second := startRouter(t, "127.0.0.1:0", options), startRouter(t, "127.0.0.1:0", options)
	if got := outliveRouter(t, tcp(t), port(addr1), addr1+":0", first, second); got.In != "tcp" || got.Out != "ibverbs" {
		t.Errorf("relayed from %s to %s, want tcp to ibverbs", got.In, got.Out)
	}
}
