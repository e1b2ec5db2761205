//go:build linux

package rdma

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

func inLab(t testing.TB, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func byManager(on fabric) fabric {
	return func(t testing.TB, dialer, listener Options) (a, b *node) {
		dialer.CM, listener.CM = true, true
		return on(t, dialer, listener)
	}
}

const ownProcessVariable = "MSGR_TEST_OWN_PROCESS"

// inOwnProcess runs body in a copy of this program. librdmacm keeps a device open
// until its process ends, and an open software device cannot be removed.
func inOwnProcess(t *testing.T, body func()) {
	if os.Getenv(ownProcessVariable) != "" {
		body()
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), ownProcessVariable+"=1")
	if out, err := child.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLabManagerConnectsSoftRoCE(t *testing.T) {
	testenv.Lab(t)
	inOwnProcess(t, func() {
		eachPathIsCounted(t, byManager(onSoftRoCE))
		cephDialectByManager(t, byManager(onSoftRoCE))
	})
}

func cephDialectByManager(t *testing.T, on fabric) {
	l := on.link(t, Options{Dialect: DialectCeph})
	transfer(t, l.near, l.far, pattern(300<<10))
	transfer(t, l.far, l.near, pattern(300<<10))
	if status := l.far.Status(); !strings.Contains(status.Reason, "rdma_cm") || status.RDMA.Dialect != DialectCeph {
		t.Errorf("got %+v, want the ceph dialect on rdma_cm", status)
	}
	if l.near.Close(); readError(l.far) != nil {
		t.Errorf("got %v, want a clean end", readError(l.far))
	}
}

// softIWARP adds a device for the length of the test. Both ends of a connection are on it.
func softIWARP(t *testing.T) fabric {
	testenv.Lab(t)
	if os.Getenv("LAB_SIW") == "" {
		t.Skip("runs with LAB_SIW=1, as in make cards")
	}
	const addr = "198.51.100.9"
	if os.Getenv(ownProcessVariable) == "" {
		inLab(t, "modprobe -a crc32c_generic dummy siw; ip link add iw0 mtu 9000 type dummy; ip address add "+addr+"/24 dev iw0; "+
			"ip link set iw0 up; rdma link add siw0 type siw netdev iw0")
		t.Cleanup(func() { inLab(t, "rdma link delete siw0; ip link delete iw0") })
	}
	return func(t testing.TB, dialer, listener Options) (a, b *node) {
		dialer.Provider, listener.Provider = ProviderIBVerbs, ProviderIBVerbs
		a, b = newNode(t, dialer, findProviders), newNode(t, listener, findProviders)
		b.addr = addr + ":0"
		return a, b
	}
}

func TestLabWholeSuiteOnSoftIWARP(t *testing.T) {
	on := softIWARP(t)
	inOwnProcess(t, func() {
		t.Run("ceph dialect", func(t *testing.T) { cephDialectByManager(t, on) })
		t.Run("killed peer", func(t *testing.T) { killedPeerFreesEverything(t, on) })
		t.Run("hundred windows", func(t *testing.T) { hundredWindowsBothWays(t, on) })
		wholeSuite(t, on)
	})
}

func TestLabPathThatDropsPackets(t *testing.T) {
	testenv.Lab(t)
	for name, tt := range map[string]struct{ match, cause string }{
		"all of RoCE":  {"", "UDP port 4791"},
		"full packets": {"match u16 0x1000 0x1000 at 2", "too small an MTU"}, // an IP length of 4096 or more
	} {
		t.Run(name, func(t *testing.T) {
			inLab(t, "tc qdisc add dev eth1 root handle 1: prio; tc qdisc add dev eth1 parent 1:3 netem loss 100%; "+
				"tc filter add dev eth1 parent 1: protocol ip u32 match ip protocol 17 0xff "+tt.match+" flowid 1:3")
			defer inLab(t, "tc qdisc del dev eth1 root")
			l := fabric(onSoftRoCE).link(t, Options{Fallback: true})
			transfer(t, l.near, l.far, pattern(10<<10))
			if got := l.near.Status(); got.Provider != "tcp" || !strings.Contains(got.Reason, tt.cause) {
				t.Errorf("got %s, %q; want tcp, because of %s", got.Provider, got.Reason, tt.cause)
			}
		})
	}
}
