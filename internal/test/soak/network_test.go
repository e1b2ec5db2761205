//go:build linux

package soak

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

// A host is a network namespace that belongs to one thread of the test. It has no
// name, and its processes die with that thread, so not even SIGKILL leaves anything behind.
type host struct {
	t      *testing.T
	thread int
	jobs   chan func()
}

func newHost(t *testing.T) *host {
	h := &host{t: t, jobs: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that no other goroutine gets the thread
		h.thread = syscall.Gettid()
		made <- syscall.Unshare(syscall.CLONE_NEWNET)
		for job := range h.jobs {
			job()
		}
	}()
	t.Cleanup(func() { close(h.jobs) })
	if err := <-made; err != nil {
		testenv.Missing(t, "network namespaces: "+err.Error())
	}
	h.run("ip link set lo up")
	return h
}

// start gives cmd a process group of its own, so that an interrupt reaches only the test.
func (h *host) start(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	started := make(chan error)
	h.jobs <- func() { started <- cmd.Start() }
	if err := <-started; err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) run(format string, args ...any) {
	var output strings.Builder
	words := strings.Fields(fmt.Sprintf(format, args...))
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr = &output, &output
	h.start(cmd)
	if err := cmd.Wait(); err != nil {
		h.t.Fatalf("%v: %v\n%s", cmd, err, &output)
	}
}

// A network is two hosts with two links between them, rail0 and rail1.
type network [2]*host

func newNetwork(t *testing.T) network {
	n := network{newHost(t), newHost(t)}
	for rail := range 2 {
		n[0].run("ip link add name rail%d type veth peer name rail%[1]d netns %d", rail, n[1].thread)
		for i, h := range n {
			h.run("ip address add %s/24 dev rail%d", railAddr(rail, i), rail)
			h.run("ip link set rail%d up", rail)
		}
	}
	return n
}

func (h *host) takeDown(rail int) (mend func()) {
	h.run("ip link set rail%d down", rail)
	return func() { h.run("ip link set rail%d up", rail) }
}

// drop discards what arrives on a rail, so the sender is told nothing.
func (h *host) drop(rail int) (mend func()) {
	h.run("nft add table ip cut%d { chain in { type filter hook input priority 0 ; iifname rail%[1]d drop ; } ; }", rail)
	return func() { h.run("nft delete table ip cut%d", rail) }
}
