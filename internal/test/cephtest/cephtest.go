// Package cephtest runs real Ceph for tests: whichever release is first on the
// PATH, through scripts/ceph-up.
package cephtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// Options describes a cluster. The zero value is one monitor with cephx on loopback.
type Options struct {
	NoAuth        bool
	ThreeMonitors bool
	OSD           bool
	RDMA          bool
	Host          string
	Conf          string // more lines for [global]
}

// A Cluster lasts until its test ends.
type Cluster struct {
	Monitors      []string // HOST:PORT of mon.a, and so on
	Conf, Keyring string   // paths

	dir string
}

// Start returns a cluster that answers commands, or skips the test if Ceph is missing.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	testenv.Need(t, "ceph", "ceph-mon")
	dir, err := os.MkdirTemp("", "ceph") //nolint:usetesting // t.TempDir is too long for Unix sockets
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	c := &Cluster{dir: dir, Conf: filepath.Join(dir, "ceph.conf"), Keyring: filepath.Join(dir, "keyring")}

	host, monitors := cmp.Or(o.Host, "127.0.0.1"), 1
	env := []string{"CEPH_UP_ADDR=" + host, "CEPH_UP_TIMEOUT=180", "CEPH_UP_CONF=" + os.Getenv("CEPH_UP_CONF") + "\n" + o.Conf}
	if o.NoAuth {
		env = append(env, "CEPH_UP_AUTH=none")
	}
	if o.ThreeMonitors {
		env, monitors = append(env, "CEPH_UP_MONS=3"), 3
	}
	if o.OSD {
		testenv.Need(t, "ceph-osd", "rados")
		env = append(env, "CEPH_UP_OSD=1")
	}
	if o.RDMA {
		env = append(env, "CEPH_UP_MS_TYPE=async+rdma")
	}
	port := reservePorts(t, host)
	for i := range monitors {
		c.Monitors = append(c.Monitors, net.JoinHostPort(host, strconv.Itoa(port+i)))
	}
	c.script(t, env, "start", strconv.Itoa(port))
	t.Cleanup(func() { c.script(t, nil, "stop") })
	return c
}

// reservePorts returns the first of 20 ports below the ephemeral range. Holding
// the port after them keeps other tests off, also while a monitor is down.
func reservePorts(t testing.TB, host string) int {
	t.Helper()
	const first, span, blocks = 20000, 21, 500
	var err error
	for range 50 {
		port := first + span*rand.IntN(blocks)
		var guard net.Listener
		if guard, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port+span-1))); err == nil {
			t.Cleanup(func() { guard.Close() })
			return port
		}
	}
	t.Fatal(err)
	return 0
}

func (c *Cluster) script(t testing.TB, env []string, verb string, args ...string) {
	t.Helper()
	cmd := exec.Command(filepath.Join(testenv.Root(), "scripts", "ceph-up"), append([]string{verb, c.dir}, args...)...)
	cmd.Env = append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("ceph-up %s: %v\n%s", verb, err, out)
	}
}

// Kill ends a daemon, such as mon.a, with SIGKILL.
func (c *Cluster) Kill(t testing.TB, daemon string) { t.Helper(); c.script(t, nil, "kill", daemon) }

// Revive runs a killed daemon again, and does not wait for it.
func (c *Cluster) Revive(t testing.TB, daemon string) { t.Helper(); c.script(t, nil, "revive", daemon) }

// Log returns what a daemon has logged.
func (c *Cluster) Log(t testing.TB, daemon string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.dir, daemon+".log"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Ceph runs the stock command line against the cluster, and returns its output.
func (c *Cluster) Ceph(t testing.TB, args ...string) []byte {
	t.Helper()
	out, err := Run("ceph", append([]string{"-c", c.Conf}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Run returns a program's standard output. Its error holds the standard error.
func Run(program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*testenv.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w: %s", filepath.Base(program), args, err, &stderr)
	}
	return out, err
}

// Ping runs `ceph ping mon.a` against addr, and again if Ceph's client crashes,
// as it now and then does under load. Its ping starts to connect before it has
// made the state that its authentication uses, so a quick listener can outrun it.
func Ping(addr, keyring string, flags ...string) (output []byte, err error) {
	args := slices.Concat([]string{"-c", "/dev/null", "-m", "v2:" + addr, "-k", keyring}, flags, []string{"ping", "mon.a"})
	for range 10 {
		if output, err = Run("ceph", args...); !segfaulted(err) {
			break
		}
	}
	return output, err
}

func segfaulted(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGSEGV
}
