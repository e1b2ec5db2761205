package fake_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/fake"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	for name, config := range map[string]fake.Config{
		"default":    {},
		"no windows": {NoWindows: true},
		"meagre":     {MaxInline: -1, MTU: 256, MaxReads: 1, Pinnable: 4 << 20, DropReceives: true},
	} {
		t.Run(name, func(t *testing.T) {
			verbstest.Run(t, func(t *testing.T) (a, b verbstest.Port) {
				host := fake.NewWith(config)
				t.Cleanup(func() {
					// One test overruns its queues on purpose.
					if err := host.Check(); err != nil && host.Stats().Overruns == 0 {
						t.Error(err)
					}
				})
				return verbstest.Port{Provider: host}, verbstest.Port{Provider: host.Peer(fake.Config{NoWindows: config.NoWindows})}
			})
		})
	}
}
