//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/cephtest"
	"github.com/asyncmsgr/msgr/internal/test/testca"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var subnets = [...]string{"192.0.2.", "198.51.100."}

func railsOf(host int) string {
	return fmt.Sprintf("--set ms_rails=%s%d,%s%[2]d", subnets[0], host, subnets[1])
}

// twoHosts are joined by the links rail0 and rail1, which are slow enough that bulk needs both.
func twoHosts(t *testing.T) (left, right namespace) {
	t.Parallel()
	left, right = newNamespace(t), newNamespace(t)
	for i, subnet := range subnets {
		link := fmt.Sprint("rail", i)
		wire(t, link, left, subnet+"1", right, subnet+"2")
		for _, ns := range []namespace{left, right} {
			ns.run(t, "tc", strings.Fields("qdisc add dev "+link+" root tbf rate 100mbit burst 128k limit 8m")...)
		}
	}
	return left, right
}

type railDump struct {
	State     string
	Health    int
	SentBytes int `json:"sent_bytes"`
}

// rails returns those of d's one connection.
func (d *daemon) rails() []railDump {
	d.t.Helper()
	type dump struct {
		Connections []struct {
			Socket struct{ Rails struct{ Rails []railDump } }
		}
	}
	return decode[dump](d.t, d.ask("daemon", "messenger", "dump")).Connections[0].Socket.Rails.Rails
}

func (d *daemon) sendsOnRail(i int) {
	d.t.Helper()
	want := d.rails()[i].SentBytes + 1<<20
	d.until(fmt.Sprint("rail ", i, " carried traffic"), func() bool { return d.rails()[i].SentBytes > want })
}

const bulkCalls = "--lossless --size 256K --depth 8"

func TestAConnOutlivesEachOfItsRails(t *testing.T) {
	left, right := twoHosts(t)
	server := right.serve(t, "192.0.2.2:6800", railsOf(2))
	client := left.endless(server, bulkCalls, railsOf(1))
	client.sendsOnRail(1)

	right.run(t, "nft", "table ip hole { chain in { type filter hook prerouting priority 0; iifname rail0 drop; }; }")
	client.explains("rail_down", "192.0.2.2")
	server.explains("rail_down", "192.0.2.1")
	client.receives(20)
	wantText(t, here.start(t, "msgrctl", "top --count 1", client.socket).exits(0).stdout.String(), "RAIL", "198.51.100.2", "down")
	if got := client.rails()[0]; got.State != "down" || got.Health >= 1000 {
		t.Errorf("got %+v, want it down", got)
	}

	right.run(t, "nft", "delete table ip hole")
	client.sendsOnRail(0)
	right.ip(t, "link set rail1 down")
	client.explains("rail_down", "198.51.100.2")
	client.receives(20)
	right.ip(t, "link set rail1 up")
	client.sendsOnRail(1)
	client.recovers()
	if r := client.stop(posix); r.Reconnects != 0 {
		t.Errorf("got %+v, want no reconnect", r)
	}
}

func TestRailsCarryTLSAndSecureMode(t *testing.T) {
	keyring := filepath.Join(tempDir(t), "keyring")
	here.start(t, "msgrctl", "keygen client.admin --out", keyring).exits(0)
	left, right := twoHosts(t)
	port := 6800
	for security, flags := range map[string]string{
		"secure": "--set keyring=" + keyring,
		"tls":    "--set " + strings.Join(testca.Options(testca.New().Issue(tempDir(t), "192.0.2.2")), " --set "),
	} {
		port += 2
		server := right.serve(t, fmt.Sprint("192.0.2.2:", port), railsOf(2), flags)
		client := left.endless(server, bulkCalls, railsOf(1), flags)
		client.sendsOnRail(0)
		client.sendsOnRail(1)
		if r := client.stop(posix); r.Security != security {
			t.Errorf("got %+v, want %s", r, security)
		}

		plain := right.serve(t, fmt.Sprint("192.0.2.2:", port+1), flags)
		left.start(t, "msgr-bench", "client --json --count 10 --connect", server.addr, flags).succeeds(posix)
		left.start(t, "msgr-bench", "client --json --count 10 --connect", plain.addr, flags, railsOf(1)).succeeds(posix)
	}
}

func TestCephGetsAPlainSocketFromAListenerWithRails(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "ceph")
	server := here.serve(t, "127.0.4.1:0", "--name mon.a --set ms_rails=127.0.4.1/24,127.0.5.1/24")
	pong, err := cephtest.Ping(server.addr, os.DevNull, "--auth-client-required", "none")
	check(t, err)
	wantText(t, string(pong), "mon.a")
}

func TestMeshNamesTheRailThatIsDead(t *testing.T) {
	left, right := twoHosts(t)
	const allow = "--mesh-allow 192.0.2.0/24"
	left.ip(t, "link set lo up")
	a, b := left.serve(t, "192.0.2.1:6800", railsOf(1), allow), right.serve(t, "192.0.2.2:6800", railsOf(2), allow)
	mesh := "mesh --duration 10ms --size 64K --hosts " + a.addr + "," + b.addr
	wantText(t, left.start(t, "msgr-bench", mesh).exits(0).stdout.String(), "on rail 192.0.2.0/24", "on rail 198.51.100.0/24")

	right.ip(t, "link set rail1 down")
	left.ip(t, "link set rail1 down")
	dead := left.start(t, "msgr-bench", mesh).exits(1)
	wantText(t, dead.stdout.String(), "(failing on rail 198.51.100.0/24)")
	if got, want := strings.TrimSpace(dead.stderr.String()), "2 of 2 pairs failed on rail 198.51.100.0/24"; !strings.HasSuffix(got, want) || strings.Count(got, "failed") != 1 {
		t.Errorf("got %q, want only %q", got, want)
	}
}
