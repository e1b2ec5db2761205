package shm

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	verbstest.Run(t, func(t *testing.T) (a, b verbstest.Port) {
		return verbstest.Port{Provider: provider{}}, verbstest.Port{Provider: provider{}}
	})
}
