package rdma

import (
	"net/netip"
	"runtime"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func conform(t *testing.T, on fabric, o Options) {
	a, b := on(t, o, o)
	stacktest.Run(t, a.Stack, b.Stack, b.addr)
}

func TestConformance(t *testing.T) {
	t.Run("shm", func(t *testing.T) { conform(t, onShm, Options{}) })
	t.Run("fake", func(t *testing.T) { conform(t, onFake(fake.Config{}), Options{}) })
	t.Run("ceph dialect", func(t *testing.T) { conform(t, onShm, Options{Dialect: DialectCeph}) })
	t.Run("frugal device", func(t *testing.T) {
		conform(t, onFake(fake.Config{MaxInline: -1, MaxReads: 1, MaxDepth: 16, DropReceives: true}),
			Options{PeerCredits: 8, SendBuffers: 2, BufferSize: 4 << 10, InlineThreshold: 8 << 10})
	})
	t.Run("one stack on one core", func(t *testing.T) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		a, _ := onShm(t, Options{}, Options{})
		stacktest.Run(t, a.Stack, a.Stack, a.addr)
	})
}

// onSoftRoCE dials from rxe1 to rxe0.
func onSoftRoCE(t testing.TB, dialer, listener Options) (a, b *node) {
	addr0, addr1 := testenv.Lab(t)
	dialer.Provider, listener.Provider = ProviderIBVerbs, ProviderIBVerbs
	dialer.LocalAddr = netip.MustParseAddr(addr1)
	a, b = newNode(t, dialer, findProviders), newNode(t, listener, findProviders)
	b.addr = addr0 + ":0"
	return a, b
}
