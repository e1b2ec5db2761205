package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/examples/chunkstore/chunkpb"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

// asProgram makes the test binary run as chunkstore.
const asProgram = "CHUNKSTORE_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// A ring is three processes.
type ring struct {
	*testing.T
	addrs, dirs []string
	flags       []string
	processes   [3]*exec.Cmd
}

func newRing(t *testing.T, flags ...string) *ring {
	r := &ring{T: t, flags: flags}
	for i := range r.processes {
		// No other socket takes a port of this address while its node is down.
		probe, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 1+rand.IntN(250), rand.IntN(250), i+1))
		if err != nil {
			t.Fatal(err)
		}
		probe.Close()
		r.addrs, r.dirs = append(r.addrs, probe.Addr().String()), append(r.dirs, t.TempDir())
	}
	for i := range r.processes {
		r.start(i)
		t.Cleanup(func() { _ = r.stop(i, syscall.SIGKILL) })
	}
	return r
}

func (r *ring) program(args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], append(append(args, r.flags...), "--nodes="+strings.Join(r.addrs, ","))...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0"), r.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (r *ring) start(i int) {
	if r.processes[i] = r.program("serve", r.addrs[i], r.dirs[i]); r.processes[i].Start() != nil {
		r.Fatal("cannot start a node")
	}
}

func (r *ring) stop(i int, signal syscall.Signal) error {
	_ = r.processes[i].Process.Signal(signal) // it may have ended
	return r.processes[i].Wait()
}

func (r *ring) chunks(i int) int {
	names, _ := filepath.Glob(filepath.Join(r.dirs[i], "*"))
	return len(names)
}

// awaitChunks waits until a node has stored some more.
func (r *ring) awaitChunks(i int) {
	before := r.chunks(i)
	testenv.Eventually(r, "more chunks", func() bool { return r.chunks(i) > before+10 || r.Failed() })
}

func TestCommandLineOnRDMA(t *testing.T) {
	r, want := newRing(t, "--stack=rdma", "--set=ms_async_rdma_provider=shm"), chunk(1, 1<<20)
	putting := r.program("put")
	putting.Stdin = bytes.NewReader(want)
	id, err := putting.Output()
	if err != nil {
		t.Fatal(err)
	}
	if got, err := r.program("get", strings.TrimSpace(string(id))).Output(); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes and %v, want the %d that were put", len(got), err, len(want))
	}
}

func chunk(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 32)}).Read(data) // never fails
	return data
}

func TestKillsAndDrainsLoseNoChunk(t *testing.T) {
	const size = 64 << 10
	r := newRing(t)
	client, err := rpc.NewClient(strings.Join(r.addrs, ","), rpc.ClientOptions{Messenger: messenger.Options{Logger: slog.New(slog.DiscardHandler)}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	store := chunkpb.NewChunksClient(client)
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	defer cancel()

	var writers sync.WaitGroup
	var acknowledged [4]uint64 // by writer
	writing, stopWriting := context.WithCancel(ctx)
	defer writers.Wait()
	defer stopWriting()
	for w := range uint64(len(acknowledged)) {
		writers.Go(func() {
			for ; writing.Err() == nil; acknowledged[w]++ {
				if _, err := put(ctx, store, stack.Buffers{stack.Borrow(chunk(w<<32|acknowledged[w], size))}); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(5 * time.Millisecond) // so that a fast disk is not filled
			}
		})
	}
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		for i := range r.processes {
			r.awaitChunks(i)
			if err := r.stop(i, signal); signal == syscall.SIGTERM && err != nil {
				t.Errorf("node %d did not drain: %v", i, err)
			}
			r.awaitChunks((i + 1) % 3)
			r.start(i)
		}
	}
	r.awaitChunks(2)
	stopWriting()
	writers.Wait()

	if _, err := get(ctx, store, make([]byte, 32)); status.Code(err) != codes.NotFound {
		t.Errorf("got %v for a chunk that was never put", err)
	}
	_ = r.stop(0, syscall.SIGKILL) // any two have them all
	for w, count := range acknowledged {
		for n := range count {
			want := chunk(uint64(w)<<32|n, size)
			got, err := get(ctx, store, idOf(stack.Buffers{stack.Borrow(want)}))
			if err != nil || !bytes.Equal(got.AppendTo(nil), want) {
				t.Fatalf("chunk %d of writer %d has %d bytes (%v), or has changed", n, w, got.Len(), err)
			}
			got.Release()
		}
	}
}
