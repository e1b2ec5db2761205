package interop

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestLabCephOverTheConnectionManager(t *testing.T) {
	theirs, ours := testenv.Lab(t)
	const conf = cephOnRDMA + "\nms_async_rdma_cm = true\nms_async_rdma_type = iwarp"
	cluster := cephtest.Start(t, cephtest.Options{RDMA: true, Host: theirs, Conf: conf + "\nmon_config_key_max_entry_size = 1M"})
	onManager := func(t *testing.T, dialect string) *labStack {
		return newLabStackWith(t, rdma.Options{Dialect: dialect, LocalAddr: netip.MustParseAddr(ours), CM: true})
	}

	t.Run("we dial a monitor", func(t *testing.T) {
		s, options := onManager(t, rdma.DialectCeph), withKeyring(t, cluster.Keyring)
		options.Stack = s
		long := strings.Repeat(t.Name(), 10000)
		dial(t, cluster.Monitors, options).wantEcho(t, long)
		s.wantReceived(t, len(long))
	})

	t.Run("ceph pings us", func(t *testing.T) {
		s, options := onManager(t, rdma.DialectNative), withKeyring(t, cluster.Keyring)
		options.Stack = s
		addr, _ := serveAsMonitor(t, theirs, options) // Ceph's client binds no address, and asserts that the route is by its device
		wantPong(t, must(cephtest.Ping(addr, cluster.Keyring, cephFlags(conf)...))(t), "client.admin")
		s.wantReceived(t, 1)
	})
}
