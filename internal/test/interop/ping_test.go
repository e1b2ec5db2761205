package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

func TestCephPingInEveryLayout(t *testing.T) {
	t.Parallel()
	keyring := cephsKeyring(t)
	for _, msgr20 := range []bool{false, true} {
		t.Run(fmt.Sprintf("none,msgr2.0=%v", msgr20), func(t *testing.T) {
			addr, _ := serveAsMonitor(t, "127.0.0.1", messenger.Options{Security: messenger.Security{Msgr20: msgr20}})
			wantPong(t, must(cephtest.Ping(addr, keyring, "--auth-client-required", "none"))(t), "client.")
		})
		for _, mode := range []messenger.Mode{messenger.ModeCRC, messenger.ModeSecure} {
			t.Run(fmt.Sprintf("cephx,%s,msgr2.0=%v", mode, msgr20), func(t *testing.T) {
				options := withKeyring(t, keyring)
				options.Security.ListenModes, options.Security.Msgr20 = []messenger.Mode{mode}, msgr20
				addr, counts := serveAsMonitor(t, "127.0.0.1", options)
				wantPong(t, must(cephtest.Ping(addr, keyring))(t), "client.admin")
				counts.wantEncrypted(t, mode == messenger.ModeSecure)
			})
		}
	}
}

// Ceph 16 ignores the option, and later releases leave out every segment's sum.
func TestCephPingWithoutDataCRC(t *testing.T) {
	t.Parallel()
	keyring := cephsKeyring(t)
	addr, _ := serveAsMonitor(t, "127.0.0.1", messenger.Options{Security: messenger.Security{NoDataCRC: true}})
	for _, theirs := range []string{"--ms-crc-data=true", "--ms-crc-data=false"} {
		wantPong(t, must(cephtest.Ping(addr, keyring, "--auth-client-required", "none", theirs))(t), "client.")
	}
}

func TestCephWithAWrongKeyIsRefused(t *testing.T) {
	t.Parallel()
	addr, counts := serveAsMonitor(t, "127.0.0.1", withKeyring(t, cephsKeyring(t)))
	out, err := cephtest.Run("ceph", "-c", "/dev/null", "-m", "v2:"+addr, "-k", cephsKeyring(t), "fsid") // ping would try for ever
	if err == nil || !strings.Contains(err.Error(), "errno 13") || counts.of(t, "msgr_created_connections") != 0 {
		t.Errorf("got %q, %v; want a refusal", out, err)
	}
	// The peer is told first.
	testenv.Eventually(t, "the refusal to be counted", func() bool { return counts.of(t, "msgr_auth_failures") > 0 })
}
