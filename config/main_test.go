package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, envPrefix) && name != "MSGR_TEST_STRICT" {
			os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// socketPath is short enough for a Unix socket, whatever the test's name.
func socketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "config")) //nolint:usetesting // t.TempDir is too long
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "a.asok")
}

func mustLoad(t testing.TB, sources Sources) *Config {
	t.Helper()
	c, err := Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func startFrom(t *testing.T, sources Sources, p Program) *Service {
	t.Helper()
	s, err := mustLoad(t, sources).Start(p)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func start(t *testing.T, p Program, set ...string) *Service {
	t.Helper()
	return startFrom(t, Sources{Set: set}, p)
}

func wantError(t *testing.T, what string, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%.200s: got the error %v, want %q in it", what, err, part)
		}
	}
}

func wantValues(t *testing.T, what string, got, want map[string]string) {
	t.Helper()
	for name, value := range want {
		if shown, ok := got[name]; !ok || shown != value {
			t.Errorf("%s: %s is %q, want %q", what, name, shown, value)
		}
	}
}
