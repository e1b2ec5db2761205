package rails_test

import (
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func runSuiteOnLoopback(t *testing.T, under func() stack.Stack) {
	dialer, listener := over(t, under(), nil, "127.0.2.1", "127.0.3.1"), over(t, under(), nil, "127.0.2.2", "127.0.3.2")
	l := must(listener.Listen(t.Context(), "127.0.2.2:0"))
	near, far := must(dialer.Dial(t.Context(), l.Addr().String())), must(l.Accept())
	testenv.Eventually(t, "the second rail", func() bool { return len(far.Status().Rails.Rails) == 2 })
	if got := railOf(far, 1); got.Local != "127.0.3.2" || got.Socket == nil {
		t.Errorf("got %+v, want a socket on the second subnet", got)
	}
	wantText(t, railOf(far, 1).Remote, "127.0.3.1:")
	near.Close()
	far.Close()
	l.Close()
	stacktest.Run(t, dialer, listener, "127.0.2.2:0")
}

func TestSuiteOverTCP(t *testing.T) {
	runSuiteOnLoopback(t, func() stack.Stack { return posix.New(posix.Options{}) })
}

func TestSuiteOverSharedMemory(t *testing.T) {
	runSuiteOnLoopback(t, func() stack.Stack { return must(rdma.New(rdma.Options{Provider: rdma.ProviderShm, Logger: quiet})) })
}
