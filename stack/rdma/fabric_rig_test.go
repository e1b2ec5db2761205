//go:build linux

package rdma_test

import (
	"bytes"
	"context"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// A labHost is a messenger on one of the lab's devices.
type labHost struct {
	*messenger.Messenger
	stack    *rdma.Stack
	counters *perfcounters.Registry
}

// A labRig is a client on rxe1 and a server on rxe0, which echoes. Each end
// checks the order and every byte of what it gets.
type labRig struct {
	t              *testing.T
	client, server labHost
	addr           string
	conn           *messenger.Conn
	sent           uint64
	served, echoed atomic.Uint64
}

// labSizes lie on each way of moving bytes: in the request, in chunks, and by READ.
var labSizes = []int{1, 64, 5000, 40 << 10, 64<<10 + 1, 0, 300 << 10}

func labPayload(seq uint64) []byte {
	p := make([]byte, labSizes[seq%uint64(len(labSizes))])
	_, _ = rand.NewChaCha8([32]byte{byte(seq), byte(seq >> 8)}).Read(p) // never fails
	return p
}

func newLabRig(t *testing.T, delivery messenger.Delivery) *labRig {
	addr0, addr1 := testenv.Lab(t)
	before, descriptors := labResources(t), labDescriptors(t)
	t.Cleanup(func() {
		if after := labResources(t); after != before {
			t.Errorf("after Close the devices hold\n%swant\n%s", after, before)
		}
		testenv.Eventually(t, "every descriptor to close", func() bool { return labDescriptors(t) <= descriptors })
	})
	r, policy := &labRig{t: t}, messenger.Policy{Delivery: delivery}
	r.server = newLabHost(t, addr0, policy, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		r.verify(&r.served, m)
		// In one piece, so that a large echo is pulled too. A lost one shows in the client's count.
		_ = c.Reply(ctx, m.TID, &messenger.Message{Data: stack.Buffers{stack.Borrow(m.Data.AppendTo(nil))}})
	})
	r.client = newLabHost(t, addr1, policy, func(_ context.Context, _ *messenger.Conn, m *messenger.Message) {
		r.verify(&r.echoed, m)
	})
	addr, err := r.server.Listen(t.Context(), addr0+":0")
	labCheck(t, err)
	r.addr = addr.String()
	r.conn, err = r.client.Dial(t.Context(), r.addr)
	labCheck(t, err)
	return r
}

func newLabHost(t *testing.T, addr string, policy messenger.Policy, handler messenger.Handler) labHost {
	h := labHost{counters: new(perfcounters.Registry)}
	logger := slog.New(slog.NewTextHandler(t.Output(), nil)).With("host", addr)
	var err error
	h.stack, err = rdma.New(rdma.Options{
		Provider: rdma.ProviderIBVerbs, LocalAddr: netip.MustParseAddr(addr), Counters: h.counters, Logger: logger,
	})
	labCheck(t, err)
	t.Cleanup(func() { labCheck(t, h.stack.Close()) })
	h.Messenger, err = messenger.New(messenger.Options{
		Stack: h.stack, Handler: handler, Logger: logger,
		Policy: func(messenger.Peer) messenger.Policy { return policy },
	})
	labCheck(t, err)
	t.Cleanup(func() { labCheck(t, h.Close()) })
	return h
}

func (r *labRig) verify(count *atomic.Uint64, m *messenger.Message) {
	got := m.Data.AppendTo(nil)
	if want := count.Load() + 1; m.TID != want || !bytes.Equal(got, labPayload(want)) {
		r.t.Errorf("got message %d of %d bytes, want message %d with its bytes", m.TID, len(got), want)
	}
	count.Add(1)
}

// send queues n messages, from registered and from ordinary memory in turn.
func (r *labRig) send(ctx context.Context, n int) error {
	for range n {
		seq := r.sent + 1
		payload := labPayload(seq)
		data := stack.Borrow(payload)
		if seq%2 == 0 {
			data = r.conn.Alloc(len(payload))
			copy(data.Bytes(), payload)
		}
		err := r.conn.Send(ctx, &messenger.Message{TID: seq, Data: stack.Buffers{data}})
		data.Release()
		if err != nil {
			return err
		}
		r.sent = seq
	}
	return nil
}

// exchange sends n messages, and waits for the echo of all that were ever sent.
func (r *labRig) exchange(n int) {
	r.t.Helper()
	labCheck(r.t, r.send(r.t.Context(), n))
	for got := r.echoed.Load(); got < r.sent; got = r.echoed.Load() {
		testenv.Eventually(r.t, "the next echo", func() bool { return r.echoed.Load() > got || r.conn.Err() != nil })
		labCheck(r.t, r.conn.Err())
	}
}

// count returns a counter of the stack or of its port.
func (h labHost) count(t *testing.T, name string) uint64 {
	t.Helper()
	for _, section := range h.counters.Snapshot() {
		for _, sample := range section.Samples {
			if sample.Name == name {
				return sample.Count + uint64(sample.Level)
			}
		}
	}
	t.Fatalf("no counter %s", name)
	return 0
}

// labResources is the kernel's count of each device's queue pairs, regions and contexts.
func labResources(t *testing.T) string {
	var counts strings.Builder
	for line := range strings.Lines(labRun(t, "rdma", "resource", "show")) {
		_, rest, _ := strings.Cut(line, ": ") // a device that is added again has a new index
		counts.WriteString(rest)
	}
	return counts.String()
}

func labQueuePairs(t *testing.T) int {
	return strings.Count(labRun(t, "rdma", "resource", "show", "qp"), "type RC")
}

func labDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	labCheck(t, err)
	return len(entries)
}

func labRun(t *testing.T, command ...string) string {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return string(out)
}

func labCheck(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantLabError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
