//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testca"
)

// These are the steps in docs/security.md, through a router that requires the key too.
func TestRotationUnderLoad(t *testing.T) {
	t.Parallel()
	keyring := filepath.Join(tempDir(t), "keyring")
	ctl := func(args ...string) { here.start(t, "msgrctl", args...).exits(0) }
	ctl("keygen client.admin --out", keyring)
	before, err := os.ReadFile(keyring)
	check(t, err)
	check(t, os.WriteFile(keyring+".stale", before, 0o600))

	flags := "--set keyring=" + keyring
	server := serve(t, flags)
	router := here.daemon(t, "msgrctl", "router --listen 127.0.0.1:0 --set ms_router_require_key=true --allow", server.addr, flags)
	router.until("it listened", func() bool { return strings.HasSuffix(router.stdout.String(), "\n") })
	routed := "--set ms_routers=" + strings.TrimPrefix(router.stdout.String(), "listening on ")
	client, stale := here.endless(server, "--mode call", routed, flags), here.endless(server, "--mode call", flags+".stale")

	for step, command := range []string{"keygen client.admin --pending --type aes256k --out", "keyring commit client.admin"} {
		ctl(command, keyring)
		for _, d := range []*daemon{router, client} {
			d.signal(syscall.SIGHUP)
			d.until("it reloaded", func() bool { return strings.Count(d.stderr.String(), "reloaded the keyring") > step })
		}
		client.receives(100)
		wantText(t, server.ask("daemon", "keyring", "reload"), "success")
		client.receives(100)
	}
	wantText(t, stale.exits(1).result().Failure, "its keyring has lost the key")
	client.stop(posix)
	bench(t, "client --json --count 10 --connect", server.addr, routed, flags).succeeds(posix)
}

func TestTLSOnEachStack(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		flags := "--set " + strings.Join(testca.Options(testca.New().Issue(tempDir(t), "127.0.0.1")), " --set ")
		if r := bench(t, "run --json --verify --count 200 --size 300K --depth 8", via.flags, flags).succeeds(via); r.Security != "tls" {
			t.Errorf("the security is %q, want tls", r.Security)
		}
	})
}
