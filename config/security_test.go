package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

const oneKey, anotherKey = "AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==", "AQAAAAAAAAAAABAAAQECAwQFBgcICQoLDA0ODw=="

var quiet = Program{Logger: slog.New(slog.DiscardHandler)}

func TestAuthenticationThatHasNoEffectIsAnError(t *testing.T) {
	for _, tt := range []struct{ name, text, want string }{
		{"a.conf", "[default]\nkeyring = /k", "applies to nobody"},
		{"a.conf", "[security]\nauth supported = cephx", "applies to nobody"},
		{"a.conf", "[auth]\nauth cluster required = cephx", "applies to nobody"},
		{"a.conf", "[admin]\nkey = " + oneKey, "applies to nobody"},
		{"a.conf", "[cephx]\nkeyfile = /k", "applies to nobody"},
		{"a.yaml", "my_app:\n  keyring: " + write(t, "keyring", "[osd.0]\nkey = "+oneKey), "there would be no authentication"},
		{"a.yaml", "auth:\n  keyring: /k", "applies to nobody"},
		{"a.yaml", "auth:\n  service_required: cephx", "write auth_service_required as one key"},
		{"a.yaml", "global:\n  security:\n    keyring: /k", "applies to nobody"},
		{"a.toml", "[tls]\nms_tls_cert = 'c'", "applies to nobody"},
		{"a.json", `{"ms_tls": {"cert": "c"}}`, "write ms_tls_cert as one key"},
		{"a.conf", "ms tls certificate = c", "unknown option"},
		{"a.conf", "ms tls cert = c\nms tls key = k", "ms_tls_ca is not set"},
		{"a.conf", "ms tls ca = c", "ms_tls_cert is not set"},
	} {
		_, err := Load(Sources{File: write(t, tt.name, tt.text)})
		if wantError(t, tt.text, err, tt.want); strings.Contains(fmt.Sprint(err), oneKey) {
			t.Errorf("%v shows the key", err)
		}
	}
}

func TestOtherProgramsKeysStayTheirs(t *testing.T) {
	for _, text := range []string{
		"key: 12", "keyfile: tls.key", "keys: 3\nkey_file: x", "key:\n  size: 1", "tls:\n  key: a\n  keyfile: b", "clients:\n  key: a",
		"legacy:\n  auth_service_required: none", "auth_token: x", "vault:\n  keyring:\n    name: x",
	} {
		wantValues(t, text, mustLoad(t, Sources{File: write(t, "a.yaml", text)}).Values(), map[string]string{"auth_service_required": "none", "key": "", "keyfile": ""})
	}
}

// A lockedLog can be read while a service writes to it.
type lockedLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestCheck(t *testing.T) {
	keyring, running := write(t, "keyring", "[client.admin]\nkey = "+oneKey), socketPath(t)
	taken := must(start(t, quiet, "admin_socket="+running, "public_addr=127.0.0.1").Listen(t.Context()))
	expired := testca.New().IssueUntil(time.Now().Add(-time.Hour), t.TempDir(), "a.test")
	const relay = "ms_router_listen = 127.0.0.1:1\nms_router_allow = 127.0.0.1\n"
	for _, tt := range []struct{ text, fails, warns string }{
		{text: fmt.Sprintf("keyring = %s\nadmin_socket = %s\npublic_addr = %v", keyring, running, taken)},
		{text: "fsid = 1\nauth service required = none"},
		{text: "fsid = 1\nkeyring = " + keyring},
		{text: "fsid = 1", warns: "leaves cephx to Ceph's default"},
		{text: "[mon.a]\nmon addr = 127.0.0.1", warns: "leaves cephx to Ceph's default"},
		{text: "[backup]\nkeyring = /absent", warns: "set only for"},
		{text: "[osd]\nkeyring = " + keyring, warns: "set only for"},
		{text: "keyring = /absent\nauth_client_required = none\nauth_service_required = cephx, none", warns: "no keyring is at"},
		{text: "keyring = " + write(t, "empty", ""), warns: "has no keys"},
		{text: "public_addr = 127.0.0.1\nms_bind_ipv4 = false", warns: "do not apply"},
		{text: "mon_host = v1:127.0.0.1\nauth_service_required = none", warns: "no msgr2 address"},
		{text: strings.Join(testca.Options(expired), "\n"), warns: "expired"},
		{text: relay + "keyring = " + keyring, warns: "ms_router_require_key"},
		{text: relay + "ms_router_require_key = true\nkeyring = /absent", fails: "no keyring is at"},
		{text: "ms_router_listen = 127.0.0.1:1", fails: "allow-list is empty"},
		{text: "keyring = /absent", fails: "no keyring is at"},
		{text: "keyfile = " + keyring, fails: "not base64"},
		{text: "key = " + oneKey[:32], fails: "cut short"},
		{text: "ms_service_mode = secure", fails: "needs cephx"},
		{text: "ms_tls_cert = /absent\nms_tls_key = /absent\nms_tls_ca = /absent", fails: "read the certificate"},
		{text: "public_addr = 192.0.2.1:7000", fails: "assign requested address"},
		{text: "admin_socket = /absent/a.asok", fails: "must exist"},
		{text: "admin_socket = " + keyring, fails: "not a socket"},
	} {
		var log lockedLog
		err := mustLoad(t, Sources{File: write(t, "ceph.conf", tt.text)}).Check(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
		if tt.fails != "" {
			wantError(t, tt.text, err, tt.fails)
		} else if got := log.String(); err != nil || !strings.Contains(got, tt.warns) || tt.warns == "" && got != "" {
			t.Errorf("%s: got %v and the log %q, want no error and %q", tt.text, err, got, tt.warns)
		}
	}
	must(0, admin.Client{Path: running}.Call(t.Context(), "help", nil, new(json.RawMessage)))
}

func TestIgnoredKeys(t *testing.T) {
	path := write(t, "ceph.conf", "fsid = 1\nms type = posix\nms public type = posix\nms rdma provider = shm\n[osd]\nx = 1\n[defaults]\ny = 1")
	want := []string{":1: fsid", `:4: unknown option "ms_rdma_provider"`, `:8: y, in the section "defaults", which applies to nobody`}
	if got := mustLoad(t, Sources{File: path}).Ignored(); !slices.EqualFunc(got, want, func(g, w string) bool { return strings.HasPrefix(g, path+w) }) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOwnKeyComesFromKeyThenKeyfileThenKeyring(t *testing.T) {
	right, wrong := write(t, "right", "\ufeff"+oneKey+"\r\n"), write(t, "wrong", anotherKey)
	keyring := "keyring=" + write(t, "keyring", "[client.admin]\nkey = "+anotherKey+"\n[osd.1]\nkey = "+anotherKey)
	for entities, sets := range map[int][][]string{
		1: {{"key=" + oneKey}, {"keyfile=" + right, "keyring=/absent"}},
		2: {{"key=" + oneKey, "keyfile=" + wrong, keyring}, {"keyfile=" + right, keyring}},
	} {
		for _, set := range sets {
			keys := must(mustLoad(t, Sources{Set: set}).MessengerOptions()).Security.Keyring
			if got, _ := keys.Key("client.admin"); got != oneKey || len(keys.Entities()) != entities {
				t.Errorf("%v: got %s in %v, want %s among %d", set, got, keys, oneKey, entities)
			}
		}
	}

	path := socketPath(t)
	start(t, quiet, "key="+oneKey, "admin_socket="+path)
	for _, command := range []string{"config show", "config diff"} {
		var answer json.RawMessage
		if must(0, admin.Client{Path: path}.Call(t.Context(), command, nil, &answer)); bytes.Contains(answer, []byte(oneKey)) || !bytes.Contains(answer, []byte(hidden)) {
			t.Errorf("%s: %s", command, answer)
		}
	}
}

func TestMonitorsAreThoseThatCephFinds(t *testing.T) {
	testenv.Need(t, "ceph-conf")
	const sections = "[mon]\nmon addr = 10.0.0.9\n[mon.b]\nmon_addr = 10.0.0.7\nmon addr = 10.0.0.2:6789\n[mon.a]\nmon addr = [::1]:3301\n[mon.c]\nhost = c\n"
	for _, text := range []string{sections, "[global]\nmon host = 10.0.1.1\n" + sections, "[global]\nmon host = 10.0.1.1\n[client]\nmon host override = 10.0.2.1\n"} {
		path := write(t, "ceph.conf", text)
		ask := func(args ...string) string {
			out, _ := exec.Command("ceph-conf", append([]string{"-c", path}, args...)...).Output() // it fails for a key that is not set
			return string(out)
		}
		list := ask("--lookup", "mon_host_override")
		if list == "" {
			list = ask("--lookup", "mon_host")
		}
		if list == "" {
			for _, monitor := range strings.Fields(ask("--list-sections", "mon.")) {
				list += ask("--name", monitor, "--lookup", "mon addr")
			}
		}
		if got, want := must(mustLoad(t, Sources{File: path}).Monitors()), must(cephmon.ParseMonHost(list)); !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", text, got, want)
		}
	}
}

func TestReloadThroughARouterThatRequiresEverything(t *testing.T) {
	keyring, path := write(t, "keyring", "[client.admin]\nkey = "+oneKey), socketPath(t)
	shared := append(testca.Options(testca.New().Issue(t.TempDir(), "spiffe://test/a", "127.0.0.1")), "keyring="+keyring)
	with := func(set ...string) []string { return slices.Concat(shared, set) }
	relay := must(mustLoad(t, Sources{Set: with("ms_router_listen=127.0.0.1:0", "ms_router_allow=127.0.0.1", "ms_router_require_key=yes")}).StartRouter(t.Context(), quiet.Logger))
	defer relay.Close()
	server := start(t, quiet, with("public_addr=127.0.0.1", "admin_socket="+path)...)
	addr, routers := must(server.Listen(t.Context())).String(), "ms_routers="+relay.Addr().String()
	client, stale := start(t, quiet, with(routers)...), start(t, quiet, with(routers)...)
	old := must(stale.Messenger.Dial(t.Context(), addr))
	if got := old.Peer().Identity; got != "spiffe://test/a" {
		t.Errorf("the listener is %q", got)
	}
	reload := func() error { return admin.Client{Path: path}.Call(t.Context(), "keyring reload", nil, new(success)) }

	for _, bad := range []string{"", "garbage", "[client.admin]\nkey = AQAA"} {
		must(0, os.WriteFile(keyring, []byte(bad), 0o600))
		wantError(t, bad, reload(), "stays")
	}
	must(0, os.Remove(keyring))
	wantError(t, "no file", reload(), "stays")
	must(client.Messenger.Dial(t.Context(), addr))

	must(0, os.WriteFile(keyring, []byte("[client.admin]\nkey = "+anotherKey), 0o600))
	must(0, errors.Join(reload(), relay.ReloadKeyring(), client.ReloadKeyring()))
	must(client.Messenger.Dial(t.Context(), addr))
	testenv.Eventually(t, "the old key's Conn to end", func() bool { return old.Err() != nil })
	if _, err := stale.Messenger.Dial(t.Context(), addr); !errors.Is(err, messenger.ErrAuth) || !strings.Contains(err.Error(), "the router does not know") {
		t.Errorf("got %v, want the router's refusal", err)
	}
	wantError(t, "without cephx", start(t, quiet).ReloadKeyring(), "no keyring is in use")
}

// Only the family of the address is looked at, so nothing is accepted on it.
func TestBindFamilies(t *testing.T) {
	for _, stack := range []string{"posix", "rdma"} {
		for _, addr := range []string{"0.0.0.0:0", "[::]:0", ":0", "localhost:0"} {
			s := start(t, quiet, "ms_type="+stack, "ms_async_rdma_provider=shm", "public_addr="+addr, "ms_bind_ipv6=false")
			if got := must(s.Listen(t.Context())).(*net.TCPAddr); got.IP.To4() == nil {
				t.Errorf("%s, %s: listening on %v, want IPv4 only", stack, addr, got)
			}
		}
	}
	_, err := start(t, quiet, "public_addr=:0", "ms_bind_ipv4=false", "ms_bind_ipv6=false").Listen(t.Context())
	wantError(t, "neither", err, "rule out every address")

	if v6, err := start(t, quiet, "public_addr=0.0.0.0:0", "ms_bind_ipv4=false").Listen(t.Context()); err == nil { // the host may have no IPv6
		if c, err := net.Dial("tcp", fmt.Sprint("127.0.55.1:", v6.(*net.TCPAddr).Port)); err == nil { // where no other test listens
			c.Close()
			t.Error("IPv4 reaches a listener with ms_bind_ipv4 = false")
		}
	}
}

func TestProgramsOwnOptions(t *testing.T) {
	var own, flags pflag.FlagSet
	dir, size, eager := own.String("cache-dir", "/var/cache", "where"), own.Int("cache-size", 1, "how many"), own.Bool("eager", false, "whether")
	age, port := own.Duration("cache-age", time.Second, "how long"), own.Int("port", 80, "which")
	sources := Sources{Options: &own, File: write(t, "ceph.conf", "cache size = 2\ncache age = 90\nsort = x\n[client]\ncache dir = /run/$name\neager = no")}
	sources.AddFlags(&flags)
	t.Setenv("MSGR_CACHE_SIZE", "3")
	path := socketPath(t)
	must(0, flags.Parse([]string{"--eager", "--admin-socket", path}))
	startFrom(t, sources, quiet)
	if *dir != "/run/client.admin" || *size != 3 || !*eager || *age != 90*time.Second || *port != 80 {
		t.Errorf("got %q, %d, %v, %v and %d", *dir, *size, *eager, *age, *port)
	}
	var values map[string]string
	var d difference
	must(0, errors.Join(admin.Client{Path: path}.Call(t.Context(), "config show", nil, &values), admin.Client{Path: path}.Call(t.Context(), "config diff", nil, &d)))
	wantValues(t, "config show", values, map[string]string{"cache_size": "3", "eager": "true", "port": "80"})
	if got := d.Diff["cache_size"]; got.Default != "1" || *got.File != "2" || got.Final != "3" {
		t.Errorf("config diff: got %+v", got)
	}

	_, err := Load(Sources{Options: &own, File: write(t, "ceph.conf", "cache sise = 2")})
	wantError(t, "a slip", err, "the nearest is cache_size")
	_, err = Load(Sources{Options: &own, Set: []string{"port=x"}})
	wantError(t, "a bad value", err, `port cannot be "x"`)
	own.String("ms-type", "", "")
	_, err = Load(Sources{Options: &own})
	wantError(t, "a clash", err, `"ms_type"`, "taken")
}
