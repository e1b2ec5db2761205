//go:build linux

package release

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

const packageDir = "internal/test/release"

var (
	workDir string

	builtMu sync.Mutex
	built   = map[string]error{} // by commit
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8)
	var err error
	if workDir, err = os.MkdirTemp("", "msgr-release"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(workDir)
	m.Run()
}

// peerProgram returns testdata/peer as built against a release.
func peerProgram(t *testing.T, commit string) string {
	t.Helper()
	testenv.Need(t, "go", "git", "tar")
	if err := Find(t.Context(), testenv.Root(), commit); err != nil {
		testenv.Missing(t, err.Error())
	}
	program := filepath.Join(workDir, "peer-"+commit)
	builtMu.Lock()
	defer builtMu.Unlock()
	if _, tried := built[commit]; !tried {
		built[commit] = buildPeer(t, commit, program)
	}
	check(t, built[commit])
	return program
}

func buildPeer(t *testing.T, commit, program string) error {
	source := t.TempDir()
	if err := Extract(t.Context(), testenv.Root(), commit, source); err != nil {
		return err
	}
	// A release may have an older form of this package, which gives way to the present one.
	here := filepath.Join(source, packageDir)
	if err := errors.Join(os.RemoveAll(here), os.CopyFS(here, os.DirFS("."))); err != nil {
		return err
	}
	// With -trimpath the build cache serves every temporary folder.
	return Build(t.Context(), here, "./testdata/peer", program, "-trimpath", "-ldflags=-w")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
