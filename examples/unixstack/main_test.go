package main

import (
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	stacktest.Run(t, newStack(), newStack(), "")
}

func TestChosenByOption(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path has room for about 100 bytes
	file := filepath.Join(t.TempDir(), "ceph.conf")
	if err := os.WriteFile(file, []byte("[global]\nms_type = unix\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for name, tt := range map[string]struct {
		sources    config.Sources
		addr, want string
	}{
		"by a flag":       {config.Sources{Set: []string{"ms_type=unix"}}, "a.sock", "heard on unix"},
		"by a file":       {config.Sources{File: file}, "b.sock", "heard on unix"},
		"only when asked": {config.Sources{}, "127.0.0.1:0", "heard on posix"},
	} {
		if got, err := run(t.Context(), tt.sources, tt.addr); got != tt.want {
			t.Errorf("%s: got %q and error %v, want %q", name, got, err, tt.want)
		}
	}
}
