package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/messenger"
)

// programVariable makes the test binary run as raftkv.
const programVariable = "RAFTKV_PROGRAM"

// patience only bounds a failure.
const patience = time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(programVariable) == "" {
		goleak.VerifyTestMain(m)
		return
	}
	go func() { // a test that dies leaves no node behind
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	main()
}

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), programVariable+"=1")
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	return cmd
}

const (
	size    = 3
	clients = size // as the source of a link
	keep    = 16   // so few log entries that a node which was away needs a snapshot
)

// A cluster is three processes. Each connection to one passes through a link.
type cluster struct {
	t         *testing.T
	dir       string
	processes [size]*exec.Cmd
	addrs     [size]atomic.Value
	links     [size + 1][size]*link // by source and target
	messenger *messenger.Messenger  // of the clients
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), messenger: newMessenger(t, nil)}
	for from := range c.links {
		for to := range size {
			c.links[from][to] = newLink(t, &c.addrs[to])
		}
	}
	t.Cleanup(func() {
		for i := range size {
			c.kill(i)
			if strings.Contains(c.log(i), "DATA RACE") || t.Failed() {
				t.Errorf("node %d's log:\n%s", i, c.log(i))
			}
		}
	})
	for i := range size {
		c.start(i)
	}
	return c
}

func newMessenger(t *testing.T, h messenger.Handler) *messenger.Messenger {
	m, err := messenger.New(messenger.Options{Handler: h, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

// nodesFlag gives the cluster as a node, or the clients, see it.
func (c *cluster) nodesFlag(from int) string {
	var nodes []string
	for to, l := range c.links[from] {
		addr := l.addr()
		if to == from {
			addr = "127.0.0.1:0"
		}
		nodes = append(nodes, fmt.Sprintf("%d=%s", to, addr))
	}
	return "--nodes=" + strings.Join(nodes, ",")
}

func (c *cluster) start(i int) {
	id := fmt.Sprint(i)
	node := program(c.t, "serve", c.nodesFlag(i), "--id", id, "--dir", filepath.Join(c.dir, id), "--keep", fmt.Sprint(keep))
	log, err := os.OpenFile(c.logPath(i), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		c.t.Fatal(err)
	}
	defer log.Close()
	node.Stderr = log
	stdout, err := node.StdoutPipe()
	if err != nil {
		c.t.Fatal(err)
	}
	if err := node.Start(); err != nil {
		c.t.Fatal(err)
	}
	c.processes[i] = node
	var addr string
	if _, err := fmt.Fscanf(stdout, "listening on %s\n", &addr); err != nil {
		c.t.Fatalf("node %d did not start: %v", i, err)
	}
	c.addrs[i].Store(addr)
}

// kill sends SIGKILL.
func (c *cluster) kill(i int) {
	if node := c.processes[i]; node != nil {
		c.addrs[i].Store("") // the port may go to somebody else
		_ = node.Process.Kill()
		_ = node.Wait()
		if node.ProcessState.Exited() {
			c.t.Errorf("node %d had ended by itself: %v", i, node.ProcessState)
		}
		c.processes[i] = nil
	}
}

func (c *cluster) logPath(i int) string { return filepath.Join(c.dir, fmt.Sprintf("%d.log", i)) }

func (c *cluster) log(i int) string {
	text, _ := os.ReadFile(c.logPath(i)) // none if it never started
	return string(text)
}

// awaitCompaction returns when each node but the dead one has cut its log back
// with a snapshot that it began after the call.
func (c *cluster) awaitCompaction(dead int) {
	for i := range size {
		if i == dead {
			continue
		}
		before := len(c.log(i))
		eventually(c.t, "a compaction", func() bool {
			_, since, _ := strings.Cut(c.log(i)[before:], "starting snapshot")
			return strings.Contains(since, "compacting logs")
		})
	}
}

// linksOf calls f on the links between a node and the other nodes.
func (c *cluster) linksOf(i int, f func(*link)) {
	for other := range size {
		f(c.links[i][other])
		f(c.links[other][i])
	}
}

func (c *cluster) newClient() *client {
	cl := &client{messenger: c.messenger}
	for _, l := range c.links[clients] {
		cl.addrs = append(cl.addrs, l.addr())
	}
	return cl
}

// leader returns the node that answers a read.
func (c *cluster) leader() int {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	cl := c.newClient()
	if _, err := cl.get(ctx, ""); err != nil {
		c.t.Fatal(err)
	}
	return cl.current
}
