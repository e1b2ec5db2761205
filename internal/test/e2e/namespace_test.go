//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var namespaces atomic.Int32

// A namespace is a network namespace that the test made. It has no link to the outside.
type namespace struct {
	host
	name string
}

func newNamespace(t *testing.T) namespace {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "ip")
	name := fmt.Sprintf("msgr-e2e-%d-%d", os.Getpid(), namespaces.Add(1))
	if out, err := exec.Command("ip", "netns", "add", name).CombinedOutput(); err != nil {
		testenv.Missing(t, "network namespaces: "+string(out))
	}
	t.Cleanup(func() { ip(t, "netns delete "+name) })
	return namespace{host{"ip", "netns", "exec", name}, name}
}

func ip(t *testing.T, words string) {
	t.Helper()
	if out, err := exec.Command("ip", strings.Fields(words)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v\n%s", words, err, out)
	}
}

func (ns namespace) ip(t *testing.T, words string) {
	t.Helper()
	ip(t, "-n "+ns.name+" "+words)
}

// wire joins two namespaces by a link of their own.
func wire(t *testing.T, link string, a namespace, addrA string, b namespace, addrB string) {
	t.Helper()
	a.ip(t, fmt.Sprintf("link add name %s type veth peer name %[1]s netns %s", link, b.name))
	a.ip(t, "address add "+addrA+"/24 dev "+link)
	b.ip(t, "address add "+addrB+"/24 dev "+link)
	a.ip(t, "link set "+link+" up")
	b.ip(t, "link set "+link+" up")
}

func TestPartitionHealsWithNothingLost(t *testing.T) {
	t.Parallel()
	left, right := newNamespace(t), newNamespace(t)
	wire(t, "cable", left, "192.0.2.1", right, "192.0.2.2")
	const impatient = "--set ms_keepalive_interval=0.5 --set ms_connection_ready_timeout=2 --set ms_max_backoff=0.2"
	server := right.serve(t, "192.0.2.2:6800", impatient)
	client := left.endless(server, "--lossless --size 4K --depth 32", impatient)

	// Neither end is told: both must notice the silence.
	right.ip(t, "link set cable down")
	client.explains("reconnecting", server.addr)
	server.explains("reconnecting", "192.0.2.1")

	right.ip(t, "link set cable up")
	client.receives(1000)
	client.recovers()
	server.recovers()
	if r := client.stop(posix); r.Reconnects == 0 {
		t.Errorf("got %+v, want a reconnect", r)
	}
}

func TestNothingIsLostWhenARouterIsKilled(t *testing.T) {
	t.Parallel()
	outside, border, inside := newNamespace(t), newNamespace(t), newNamespace(t)
	wire(t, "front", outside, "192.0.2.1", border, "192.0.2.2")
	wire(t, "rear", border, "198.51.100.1", inside, "198.51.100.2")
	server := inside.serve(t, "198.51.100.2:6800")
	router := func(listen string) *daemon {
		d := border.daemon(t, "msgrctl", "router --listen", listen, "--allow", server.addr)
		d.until("it listened", func() bool { return strings.Contains(d.stdout.String()+d.stderr.String(), listen) })
		return d
	}
	first, second := router("192.0.2.2:7001"), router("192.0.2.2:7002")
	wantText(t, outside.start(t, "msgr-bench", "client --connect", server.addr).exits(1).stderr.String(), "unreachable")

	const messages, size = 1000, 4 << 10
	client := outside.endless(server, "--lossless --size 4K --depth 32 --set ms_routers=192.0.2.2:7001,192.0.2.2:7002")
	client.receives(messages)
	if a, b := first.counter("forward_bytes"), second.counter("forward_bytes"); a < messages*size || b != 0 {
		t.Fatalf("the routers forwarded %d and %d bytes, want all through the first", a, b)
	}
	first.signal(syscall.SIGKILL)
	<-first.ended
	client.receives(2 * messages)
	if r := client.stop(posix); r.Reconnects == 0 {
		t.Errorf("got %+v, want a reconnect", r)
	}
	if got := second.counter("forward_bytes"); got < messages*size {
		t.Errorf("the second router forwarded %d bytes, want the rest of the run", got)
	}
}
