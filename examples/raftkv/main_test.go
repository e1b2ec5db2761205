package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

func TestCommandLine(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.leader()
	if out, err := program(t, c.nodesFlag(clients), "put", "colour", "blue").CombinedOutput(); err != nil {
		t.Fatalf("put: %v: %s", err, out)
	}
	if out, err := program(t, c.nodesFlag(clients), "get", "colour").Output(); err != nil || string(out) != "blue\n" {
		t.Errorf("get: got %q and error %v, want blue", out, err)
	}
}

func TestKilledLeaderLosesNoWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	w := startWriters(t, c)
	for range 3 {
		w.awaitMore(keep)
		leader := c.leader()
		c.kill(leader)
		before := len(c.log(leader))
		w.awaitMore(4 * keep)
		c.awaitCompaction(leader)
		c.start(leader)
		eventually(t, "the restarted node to catch up", func() bool {
			return strings.Contains(c.log(leader)[before:], "Installed remote snapshot")
		})
	}
	for i := range size { // only the disks are left
		c.kill(i)
	}
	for i := range size {
		c.start(i)
	}
	w.stopAndVerify()
}

func TestCutLinksLoseNoWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	w := startWriters(t, c)
	for range 2 {
		w.awaitMore(keep)
		leader, bystander := c.leader(), c.newClient()
		c.linksOf(leader, (*link).silence)

		// Clients still reach the old leader, which cannot know yet that it is alone.
		bystander.current = leader
		if _, err := bystander.askCurrent(t.Context(), &messenger.Message{Type: typePut, Front: []byte("lone")}); err == nil {
			t.Error("a node with no peers acknowledged a write")
		}
		w.awaitMore(2 * keep)
		c.linksOf(leader, (*link).reset)
	}
	for i := range 2 * size { // and cuts that both ends notice, the clients' too
		w.awaitMore(keep / 2)
		c.linksOf(i%size, (*link).reset)
		c.links[clients][i%size].reset()
	}
	w.awaitMore(keep)
	w.stopAndVerify()
}

// writers put new keys without a pause, and remember which were acknowledged.
type writers struct {
	t       *testing.T
	cluster *cluster
	stop    func()
	total   atomic.Int64
	acked   [4]int // by writer; read after stop
}

func entry(writer, n int) (key, value string) {
	return fmt.Sprintf("key-%d-%d", writer, n), fmt.Sprintf("value-%d-%d", writer, n)
}

func startWriters(t *testing.T, c *cluster) *writers {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	w := &writers{t: t, cluster: c, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(w.stop)
	for i := range w.acked {
		running.Go(func() {
			for cl := c.newClient(); ; w.acked[i]++ {
				if key, value := entry(i, w.acked[i]); cl.put(ctx, key, value) != nil {
					return // put gives up only when ctx ends
				}
				w.total.Add(1)
			}
		})
	}
	return w
}

func (w *writers) awaitMore(n int64) {
	w.t.Helper()
	goal := w.total.Load() + n
	eventually(w.t, "more writes", func() bool { return w.total.Load() >= goal })
}

func (w *writers) stopAndVerify() {
	w.stop()
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	var readers sync.WaitGroup
	for i, acked := range w.acked {
		readers.Go(func() {
			cl := w.cluster.newClient()
			for n := range acked {
				key, want := entry(i, n)
				if got, err := cl.get(ctx, key); got != want {
					w.t.Errorf("%s: got %q and error %v, want %q", key, got, err, want)
					return
				}
			}
		})
	}
	readers.Wait()
	w.t.Logf("read back %d acknowledged writes", w.total.Load())
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}
