//go:build linux

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func TestCephPingIsAnswered(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "ceph")
	keyring := filepath.Join(tempDir(t), "keyring")
	here.start(t, "msgrctl", "keygen client.admin --out", keyring).exits(0)
	for name, tt := range map[string]struct{ server, client, caller string }{
		"no authentication": {"", "--auth-client-required none", "client."},
		"cephx":             {"--set keyring=" + keyring, "", "client.admin"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serve(t, "--name mon.a", tt.server)
			pong, err := cephtest.Ping(server.addr, keyring, strings.Fields(tt.client)...)
			check(t, err)
			got := decode[struct{ Name, Caller string }](t, string(pong))
			if got.Name != "mon.a" || !strings.HasPrefix(got.Caller, tt.caller) {
				t.Errorf("got %+v, want an answer from mon.a to %s", got, tt.caller)
			}
		})
	}
}

func TestKeyringMakesARunSecure(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		keyring := filepath.Join(tempDir(t), "keyring")
		here.start(t, "msgrctl", "keygen client.app --type aes256k --out", keyring).exits(0)
		server := serve(t, "--set keyring="+keyring, via.flags)
		client := "client --json --verify --count 100 --size 100K --name client.app --connect " + server.addr + " " + via.flags
		if r := bench(t, client, "--set keyring="+keyring).succeeds(via); r.Security != "secure" {
			t.Errorf("security is %q, want secure", r.Security)
		}
		wantText(t, bench(t, client).exits(1).stderr.String(), "cephx")
	})
}
