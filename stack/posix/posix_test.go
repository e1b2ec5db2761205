package posix_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSuiteOnIPv4(t *testing.T) {
	stacktest.Run(t, posix.New(posix.Options{}), posix.New(posix.Options{}), "127.0.0.1:0")
}
