package interop

import (
	"context"
	"encoding/json"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/bench/cephping"
	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(6) // most of them wait for Ceph
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func withKeyring(t *testing.T, path string) messenger.Options {
	t.Helper()
	return messenger.Options{Security: messenger.Security{Keyring: must(cephx.LoadKeyring(path))(t)}}
}

// counts reads one messenger's counters.
type counts struct{ perfcounters.Registry }

func observe(t *testing.T, options *messenger.Options) *counts {
	c := new(counts)
	options.Counters, options.Logger = &c.Registry, slog.New(slog.NewTextHandler(t.Output(), nil))
	return c
}

func (c *counts) of(t *testing.T, name string) uint64 {
	t.Helper()
	r, found := c.Read("AsyncMessenger::Worker-0", name)
	if !found {
		t.Fatalf("no counter %s", name)
	}
	return r.Count
}

func (c *counts) wantEncrypted(t *testing.T, want bool) {
	t.Helper()
	if got := c.of(t, "msgr_recv_encrypted_bytes") > 0; got != want {
		t.Errorf("encrypted = %v, want %v", got, want)
	}
}

// A client is a cephmon.Client whose commands must succeed.
type client struct {
	*cephmon.Client
	*counts
}

func dial(t *testing.T, monitors []string, options messenger.Options) client {
	t.Helper()
	counts := observe(t, &options)
	c := must(cephmon.Dial(patient(t), monitors, options))(t)
	t.Cleanup(func() { c.Close() })
	return client{c, counts}
}

func (c client) run(t *testing.T, command, input string) string {
	t.Helper()
	return string(must(c.Command(patient(t), command, []byte(input)))(t).Output)
}

// wantEcho stores a value at the monitors and reads it back.
func (c client) wantEcho(t *testing.T, want string) {
	t.Helper()
	c.run(t, `{"prefix":"config-key set","key":"test"}`, want)
	if got := c.run(t, `{"prefix":"config-key get","key":"test"}`, ""); got != want {
		t.Errorf("stored %.20q (%d bytes) and read %.20q (%d bytes)", want, len(want), got, len(got))
	}
}

// cephsKeyring has a key for client.admin, of the type that this release of Ceph prefers.
func cephsKeyring(t *testing.T) string {
	t.Helper()
	testenv.Need(t, "ceph", "ceph-authtool")
	path := filepath.Join(t.TempDir(), "keyring")
	must(cephtest.Run("ceph-authtool", "--create-keyring", path, "--gen-key", "-n", "client.admin"))(t)
	return path
}

// serveAsMonitor returns the address of a messenger that answers pings.
func serveAsMonitor(t *testing.T, host string, options messenger.Options) (string, *counts) {
	t.Helper()
	counts := observe(t, &options)
	options.Name = "mon.a"
	options.Handler = cephping.Handler(options.Name, func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		t.Errorf("`ceph ping` sent a message of type %d", m.Type)
	})
	m := must(messenger.New(options))(t)
	t.Cleanup(func() { m.Close() })
	return must(m.Listen(t.Context(), host+":0"))(t).String(), counts
}

// wantPong checks the name under which we saw the stock client.
func wantPong(t *testing.T, output []byte, caller string) {
	t.Helper()
	var got struct{ Name, Caller string }
	if err := json.Unmarshal(output, &got); err != nil || got.Name != "mon.a" || !strings.HasPrefix(got.Caller, caller) {
		t.Errorf("`ceph ping` printed %q (%v), want an answer from mon.a to %s", output, err, caller)
	}
}
