package ibverbs

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMissingLibraryNamesTheRemedy(t *testing.T) {
	_, err := load("libibverbs-absent.so.1")
	if err == nil || !strings.Contains(err.Error(), "install libibverbs1") && !strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Errorf("got %v, want what to install or how to build", err)
	}
}

func TestNamedDeviceIsNeverReplaced(t *testing.T) {
	_, err := New(Config{Device: "absent0", GIDIndex: -1})
	if err == nil || errors.Is(err, verbs.ErrNoDevice) {
		t.Errorf("got %v, want an error that lets no other provider stand in", err)
	}
}

func TestUnusableHostLetsAnotherProviderStandIn(t *testing.T) {
	_, err := New(Config{GIDIndex: -1})
	if err == nil {
		t.Skip("this host has a usable device")
	}
	if !errors.Is(err, verbs.ErrNoDevice) {
		t.Errorf("got %v, want ErrNoDevice", err)
	}
}
