package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// The lab is too slow to compile in, so this test binary stands in for the
// program there. The tests that run on the host are in internal/test/e2e.
const asProgram = "BE_MSGR_BENCH"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func command(t *testing.T, args string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, strings.Fields(args)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), new(bytes.Buffer)
	return cmd
}

// output runs a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, cmd.Stderr)
	}
	return string(out)
}
