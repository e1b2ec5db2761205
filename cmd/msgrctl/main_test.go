package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8) // most of them wait for Ceph
	goleak.VerifyTestMain(m)
}

// msgrctl runs a command line in this process, and returns what it printed.
func msgrctl(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestVersionAndCompletionScripts(t *testing.T) {
	for words, want := range map[string]string{
		"--version":       "msgrctl version ",
		"completion bash": "__start_msgrctl",
		"completion zsh":  "#compdef msgrctl",
		"completion fish": "complete -c msgrctl",
	} {
		if out, err := msgrctl(t, strings.Fields(words)...); err != nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %.80q and %v, want %q in it", words, out, err, want)
		}
	}
}
