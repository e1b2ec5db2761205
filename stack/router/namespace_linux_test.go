package router_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/testenv"
)

// A namespace is a network namespace that the test made.
type namespace string

func newNamespace(t *testing.T, role string) namespace {
	name := fmt.Sprintf("msgr-router-%d-%s", os.Getpid(), role)
	if out, err := exec.Command("ip", "netns", "add", name).CombinedOutput(); err != nil {
		testenv.Missing(t, "network namespaces: "+string(out))
	}
	t.Cleanup(func() { ip(t, "netns delete %s", name) })
	return namespace(name)
}

func ip(t *testing.T, format string, args ...any) {
	t.Helper()
	words := strings.Fields(fmt.Sprintf(format, args...))
	if out, err := exec.Command("ip", words...).CombinedOutput(); err != nil {
		t.Fatalf("ip %v: %v\n%s", words, err, out)
	}
}

// wire joins two namespaces by a link of their own.
func wire(t *testing.T, link string, a namespace, addrA string, b namespace, addrB string) {
	ip(t, "-n %s link add name %s type veth peer name %s netns %s", a, link, link, b)
	for ns, addr := range map[namespace]string{a: addrA, b: addrB} {
		ip(t, "-n %s address add %s/24 dev %s", ns, addr, link)
		ip(t, "-n %s link set %s up", ns, link)
	}
}

type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func (ns namespace) start(t *testing.T, args ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Patience)
	p := &process{Cmd: exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", string(ns)}, args...)...)}
	p.Stdout, p.Stderr, p.SysProcAttr = &p.stdout, &p.stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, p.Start())
	t.Cleanup(func() {
		cancel()
		_ = p.Wait() // killed, or waited for already
		if t.Failed() {
			t.Logf("%v:\n%s%s", args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func TestNothingIsLostWhenARouterIsKilled(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.Need(t, "ip", "ss", "go")
	outside, border, inside := newNamespace(t, "outside"), newNamespace(t, "border"), newNamespace(t, "inside")
	wire(t, "front", outside, "192.0.2.1", border, "192.0.2.2")
	wire(t, "rear", border, "198.51.100.1", inside, "198.51.100.2")
	const destination, first, second = "198.51.100.2:6800", "192.0.2.2:7001", "192.0.2.2:7002"

	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", dir, "./cmd/msgrctl", "./cmd/msgr-bench")
	build.Dir = testenv.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	msgrctl, bench := filepath.Join(dir, "msgrctl"), filepath.Join(dir, "msgr-bench")
	forwarded := func(socket string) int {
		var dump struct {
			Router struct {
				Bytes int `json:"forward_bytes"`
			}
		}
		out, err := exec.Command(msgrctl, "daemon", filepath.Join(dir, socket), "perf", "dump").Output()
		if err != nil {
			return -1
		}
		must(t, json.Unmarshal(out, &dump))
		return dump.Router.Bytes
	}
	serve := func(ns namespace, addr, socket string, command ...string) *process {
		p := ns.start(t, append(command, "--listen", addr, "--admin-socket", filepath.Join(dir, socket))...)
		testenv.Eventually(t, "a listener on "+addr, func() bool {
			out, err := exec.Command("ss", "-N", string(ns), "-ltn").Output()
			must(t, err)
			return bytes.Contains(out, []byte(addr))
		})
		return p
	}
	serve(inside, destination, "server", bench, "server")
	doomed := serve(border, first, "first", msgrctl, "router", "--allow", destination)
	serve(border, second, "second", msgrctl, "router", "--allow", destination)

	const count = 100_000
	run := []string{bench, "client", "--connect", destination, "--lossless", "--verify", "--json",
		"--size", "4K", "--depth", "32", "--count", fmt.Sprint(count)}
	direct := outside.start(t, run...)
	if direct.Wait() == nil {
		t.Fatal("the client reached the server with no router")
	}
	wantText(t, &direct.stderr, "unreachable")

	client := outside.start(t, append(run, "--set", "ms_routers="+first+","+second)...)
	testenv.Eventually(t, "traffic through the first router", func() bool { return forwarded("first") > 4<<20 })
	must(t, doomed.Process.Kill())
	must(t, client.Wait())

	var got struct{ Ops, Errors, Lost, Duplicated, Corrupt, Reconnects int }
	must(t, json.Unmarshal(client.stdout.Bytes(), &got))
	if got.Ops != count || got.Errors+got.Lost+got.Duplicated+got.Corrupt != 0 || got.Reconnects == 0 {
		t.Errorf("got %+v, want %d sound operations and a reconnect", got, count)
	}
	if got := forwarded("second"); got < 4<<20 {
		t.Errorf("the second router forwarded %d bytes, want the rest of the run", got)
	}
}
