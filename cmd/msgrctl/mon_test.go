package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// mon returns the standard output of msgrctl mon.
func mon(t *testing.T, stderr io.Writer, conf string, args ...string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(append([]string{"mon", "--config", conf, "--timeout", testenv.Patience.String()}, args...))
	root.SetOut(&out)
	root.SetErr(stderr)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestMonAnswersAsCephDoes(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cephtest.Options{
		"auth none":            {NoAuth: true},
		"a client with rails":  {NoAuth: true, Conf: "ms_rails = 127.0.0.1/24, 127.0.1.1/24"},
		"cephx with checksums": {Conf: "ms_mon_service_mode = crc"},
		"cephx secure":         {Conf: "ms_mon_service_mode = secure\nms_client_mode = crc"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := cephtest.Start(t, options)
			for words, command := range map[string]string{
				"mon dump -f json": `{"prefix":"mon dump","format":"json"}`,
				"osd getcrushmap":  `{"prefix":"osd getcrushmap"}`, // binary
			} {
				want := string(cluster.Ceph(t, strings.Fields(words)...))
				if strings.HasSuffix(words, "json") {
					want = strings.TrimPrefix(want, "\n") // ceph prints it itself, before any JSON
				}
				var notes strings.Builder
				if got, err := mon(t, &notes, cluster.Conf, command); got != want || got == "" {
					t.Errorf("%s: got %q, %v; want %q", words, got, err, want)
				}
				if strings.Contains(notes.String(), "not encrypted") != (name == "cephx with checksums") {
					t.Errorf("%s: standard error is %q; only checksums under cephx deserve a warning", words, &notes)
				}
			}
		})
	}
}

// A doorbell is a Writer that rings at the first write.
type doorbell struct{ ring func() }

func (d doorbell) Write(p []byte) (int, error) { d.ring(); return len(p), nil }

func TestMonWithOneCluster(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{})
	run := func(t *testing.T, stderr io.Writer, args ...string) string {
		t.Helper()
		out, err := mon(t, stderr, cluster.Conf, args...)
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	const value, get = "two\x00lines\n\x1b[2J", `{"prefix":"config-key get","key":"k"}`
	input := filepath.Join(t.TempDir(), "input")
	if err := os.WriteFile(input, []byte(value), 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, io.Discard, "-i", input, `{"prefix":"config-key set","key":"k"}`)

	t.Run("errors name their cause", func(t *testing.T) {
		stranger := filepath.Join(t.TempDir(), "keyring")
		if _, err := msgrctl(t, "keygen", "client.admin", "-o", stranger); err != nil {
			t.Fatal(err)
		}
		for want, args := range map[string][]string{
			"is not a JSON object":    {"status"},
			"error 2 ":                {`{"prefix":"config-key get","key":"missing"}`},
			"another key":             {"--set", "keyring=" + stranger, get},
			`no key for "client.bob"`: {"--name", "client.bob", get},
			"msgr1 is not spoken":     {"--set", "mon_host=v1:" + cluster.Monitors[0], get},
			"over the limit":          {"-i", "/dev/zero", get},
		} {
			if out, err := mon(t, io.Discard, cluster.Conf, args...); out != "" || err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %q, %v; want %q", args, out, err, want)
			}
		}
	})
	t.Run("a command waits out a restart", func(t *testing.T) {
		cluster.Kill(t, "mon.a")
		if got := run(t, doorbell{sync.OnceFunc(func() { cluster.Revive(t, "mon.a") })}, get); got != value {
			t.Errorf("got %q, want %q", got, value)
		}
	})
	t.Run("commands go on through socket failures", func(t *testing.T) {
		run(t, io.Discard, `{"prefix":"config set","who":"mon","name":"ms_inject_socket_failures","value":"40"}`)
		for i := range 20 {
			if got := run(t, io.Discard, get); got != value {
				t.Fatalf("command %d: got %q, want %q", i, got, value)
			}
		}
		if !strings.Contains(cluster.Log(t, "mon.a"), "injecting socket failure") {
			t.Error("the monitor injected no failure")
		}
	})
}
