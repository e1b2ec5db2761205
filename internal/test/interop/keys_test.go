package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/internal/test/cephtest"
)

// The other tests use keys that Ceph made. This one says of which type those
// are, and gives Ceph one of ours: aes under Ceph 16, aes256k under Ceph 20.
func TestCephTakesAKeyOfOursInBothRoles(t *testing.T) {
	t.Parallel()
	cluster := cephtest.Start(t, cephtest.Options{})
	keyType, typeName := cephx.AES, "aes"
	if admin, _ := must(cephx.LoadKeyring(cluster.Keyring))(t).Key("client.admin"); strings.HasPrefix(admin, "Ag") {
		keyType, typeName = cephx.AES256K, "aes256k"
	}
	t.Logf("%s keys, with %s", typeName, must(cephtest.Run("ceph-mon", "--version"))(t))

	const entity = "client.ours"
	var ours cephx.Keyring
	path := filepath.Join(t.TempDir(), "keyring")
	if err := ours.Generate(entity, keyType); err != nil {
		t.Fatal(err)
	}
	if err := ours.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	cluster.Ceph(t, "auth", "add", entity, "mon", "allow *", "-i", path)
	options := withKeyring(t, path)
	options.Name = entity
	dial(t, cluster.Monitors, options).wantEcho(t, "with our key")

	addr, _ := serveAsMonitor(t, "127.0.0.1", withKeyring(t, path))
	wantPong(t, must(cephtest.Ping(addr, path, "--name", entity))(t), entity)
}
