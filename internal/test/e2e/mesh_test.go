//go:build linux

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var (
	meshHosts = flag.Int("mesh-hosts", 6, "network namespaces in the mesh with a lossy host and a wrong MTU")
	meshPlot  = flag.String("mesh-plot", "", "where to keep its plot")
)

// A meshResult has the keys that scripts rely on.
type meshResult struct {
	Pairs []struct {
		From, To, Provider, Error string
		OK                        bool
		FailedStep                string `json:"failed_step"`
	}
	Suspects []string
	Findings []struct {
		Cause, Detail string
		Hosts         []string
	}
}

// wantFaults ignores what a busy machine brings about: anyone may be slow, and a late acknowledgement looks like loss on a link.
func (r meshResult) wantFaults(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, f := range r.Findings {
		text := f.Cause + " " + strings.Join(f.Hosts, " ")
		if noise := f.Cause == "slow" || f.Cause == "lossy" && len(f.Hosts) != 1; !noise || slices.Contains(want, text) {
			got = append(got, text)
		}
		if len(f.Hosts) == 1 && !slices.Contains(r.Suspects, f.Hosts[0]) {
			t.Errorf("got the suspects %q, want %s among them", r.Suspects, f.Hosts[0])
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %q", r.Findings, want)
	}
}

func TestMeshTestsEveryPairAndNamesADeadHost(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		keyring := filepath.Join(tempDir(t), "keyring")
		here.start(t, "msgrctl", "keygen client.admin -o", keyring).exits(0)
		flags := via.flags + " --set keyring=" + keyring
		const allow = "--mesh-allow 127.0.1.0/24"
		a, b, c := serve(t, flags, allow), serve(t, flags, allow), serve(t, flags, allow)
		mesh := fmt.Sprintf("mesh --duration 10ms --timeout %v --hosts %s,,%s,%[2]s --hosts %[4]s", testenv.Patience, a.addr, b.addr, c.addr)

		plot := filepath.Join(tempDir(t), "mesh.svg")
		r := decode[meshResult](t, bench(t, mesh, flags, "--json --plot", plot).exits(0).stdout.String())
		r.wantFaults(t)
		tested := map[string]bool{}
		for _, p := range r.Pairs {
			if p.OK && p.From != p.To && p.Provider == via.provider {
				tested[p.From+" "+p.To] = true
			}
		}
		if len(r.Pairs) != 6 || len(tested) != 6 {
			t.Errorf("got %+v, want 6 different pairs over %s", r.Pairs, via.provider)
		}
		svg, err := os.ReadFile(plot)
		check(t, err)
		wantText(t, string(svg), "<svg", a.addr, b.addr, c.addr)

		wantText(t, bench(t, mesh, via.flags).exits(1).stdout.String(), "0 of 6 pairs work", "give a keyring")

		b.signal(syscall.SIGTERM)
		b.exits(0)
		dead := bench(t, mesh, flags).exits(1)
		wantText(t, dead.stdout.String(), "FAIL", "2 of 6 pairs work", "Host "+b.addr+" (failing)", "refused")
		wantText(t, dead.stderr.String(), "4 of 6 pairs failed")
	})
}

func TestServerTakesNoOrdersUnasked(t *testing.T) {
	t.Parallel()
	willing, unwilling := serve(t, "--mesh-allow 127.0.1.0/24"), serve(t)
	p := bench(t, "mesh --json --duration 10ms --timeout", testenv.Patience.String(), "--hosts", willing.addr+","+unwilling.addr).exits(1)
	r := decode[meshResult](t, p.stdout.String())
	r.wantFaults(t, "failing "+unwilling.addr)
	if there, back := r.Pairs[0], r.Pairs[1]; !there.OK || back.OK || back.FailedStep != "order" || !strings.Contains(back.Error, "--mesh-allow") {
		t.Errorf("got %+v, want only the order to %s refused", r.Pairs, unwilling.addr)
	}
}

// A fabric is servers on one bridge, with jumbo frames. The bridge's namespace has an address too.
type fabric struct {
	bridge namespace
	hosts  []namespace
	addrs  []string
}

func newFabric(t *testing.T, n int) (f fabric) {
	if testing.Short() {
		t.Skip("the programs are built without the race detector, so a second run adds nothing")
	}
	t.Parallel()
	f.bridge = newNamespace(t)
	f.bridge.ip(t, "link add name bridge0 up type bridge")
	f.bridge.ip(t, "address add 192.0.2.254/24 dev bridge0")
	for i := range n {
		ns, ip := newNamespace(t), fmt.Sprint("192.0.2.", i+1)
		// A veth passes TCP's 64 KiB bundles whole, past any MTU, unless they are held to one segment.
		ns.ip(t, fmt.Sprintf("link add name eth0 up mtu 9000 gso_max_segs 1 type veth peer name port%d mtu 9000 netns %s", i, f.bridge.name))
		ns.ip(t, "address add "+ip+"/24 dev eth0")
		f.bridge.ip(t, fmt.Sprintf("link set port%d master bridge0 up", i))
		f.hosts, f.addrs = append(f.hosts, ns), append(f.addrs, ns.serve(t, ip+":6800", "--mesh-allow 192.0.2.0/24").addr)
	}
	return f
}

func (f fabric) mesh(t *testing.T, status int, args ...string) meshResult {
	t.Helper()
	p := f.bridge.start(t, "msgr-bench", "mesh --json --hosts", strings.Join(f.addrs, ","), strings.Join(args, " "))
	r := decode[meshResult](t, p.exits(status).stdout.String())
	t.Logf("suspects %q; %s", r.Suspects, &p.stderr)
	for _, finding := range r.Findings {
		t.Log(finding.Cause, finding.Hosts, finding.Detail)
	}
	return r
}

func (ns namespace) run(t *testing.T, tool string, args ...string) {
	t.Helper()
	testenv.Need(t, tool)
	start(t, slices.Concat(ns.host, []string{tool}, args)...).exits(0)
}

func TestMeshNamesALossyHostAndAWrongMTU(t *testing.T) {
	f := newFabric(t, *meshHosts)
	const lossy, narrow = 1, 4
	// Not every kernel has netem. TCP is told of a drop on the way out, and counts no loss, so each end drops what comes in.
	for i, ns := range f.hosts {
		from := "ip saddr " + strings.TrimSuffix(f.addrs[lossy], ":6800")
		if i == lossy {
			from = ""
		}
		ns.run(t, "nft", "table ip loss { chain in { type filter hook prerouting priority 0; "+from+" numgen random mod 100 < 5 drop; }; }")
	}
	f.bridge.ip(t, fmt.Sprintf("link set port%d mtu 1500", narrow))

	r := f.mesh(t, 1, "--size 512K --timeout 2s --plot", cmp.Or(*meshPlot, filepath.Join(tempDir(t), "mesh.png")))
	r.wantFaults(t, "failing "+f.addrs[narrow], "lossy "+f.addrs[lossy])
	if got, want := len(r.Pairs), len(f.hosts)*(len(f.hosts)-1); got != want {
		t.Errorf("got %d pairs, want %d", got, want)
	}
	for _, p := range r.Pairs {
		has := func(i int) bool { return p.From == f.addrs[i] || p.To == f.addrs[i] }
		if namesMTU := p.FailedStep == "large" && strings.Contains(p.Error, "smaller MTU"); !has(lossy) && (p.OK == has(narrow) || namesMTU != has(narrow)) {
			t.Errorf("got %+v, want large messages to fail for the MTU of %s, and nothing else", p, f.addrs[narrow])
		}
	}
	ping := f.hosts[0].start(t, "msgrctl", "ping --timeout 2s", f.addrs[narrow]).exits(1)
	wantText(t, ping.stdout.String(), "MTU 9000", "smaller MTU")
	t.Log("msgrctl ping:\n", &ping.stdout)
}

func TestMeshNamesASlowHostAndAnOddInterface(t *testing.T) {
	f := newFabric(t, 4)
	const odd, slow = 0, 2
	f.hosts[odd].ip(t, "link set eth0 mtu 4000")
	f.hosts[slow].run(t, "tc", strings.Fields("qdisc add dev eth0 root tbf rate 2mbit burst 16k limit 4m")...)
	f.mesh(t, 0, "--size 128K --duration 100ms --timeout", testenv.Patience.String()).wantFaults(t, "slow "+f.addrs[slow], "mtu "+f.addrs[odd])
}
