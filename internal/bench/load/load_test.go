package load

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testSendBytes, testMaxMessage = 16 << 20, 1 << 20

// Pools grow to the longest backlog, which for a stream is up to the scheduler unless a budget ends it.
const testBacklog = 256 << 10

func counted(mode Mode, size, depth int, count int64) Workload {
	return Workload{
		Shape: Shape{Mode: mode, Size: size, ReplySize: DefaultReplySize(size), Depth: depth, Conns: 1, Alloc: Registered},
		Count: count, Timeout: testenv.Patience,
	}
}

// A meddler stands between the server's messenger and the Server, for requests only.
type meddler func(n int64, m *messenger.Message, pass func(*messenger.Message))

func serve(t *testing.T, meddle meddler) (addr string, requests *atomic.Int64) {
	t.Helper()
	return serveOn(t, nil, meddle)
}

// simulate runs test under a fake clock, on a host whose sockets are in memory.
func simulate(t *testing.T, test func(*testing.T, stack.Stack)) {
	synctest.Test(t, func(t *testing.T) {
		host := stacktest.NewNetwork(0).Host("127.0.0.1")
		t.Cleanup(func() { host.Close() })
		test(t, host)
	})
}

// serveOn uses TCP if host is nil.
func serveOn(t *testing.T, host stack.Stack, meddle meddler) (addr string, requests *atomic.Int64) {
	t.Helper()
	s, requests := NewServer(0, testMaxMessage), new(atomic.Int64)
	handle := func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if m.Type == typeRequest {
			if n := requests.Add(1); meddle != nil {
				meddle(n, m, func(m *messenger.Message) { s.Handle(ctx, c, m) })
				return
			}
		}
		s.Handle(ctx, c, m)
	}
	m, err := messenger.New(messenger.Options{Stack: host, Handler: handle, OnEvent: s.OnEvent, Policy: s.Policy, TotalRecvBytes: testBacklog})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		testenv.Eventually(t, "the server to free its sessions", func() bool { return s.memory.Load() == 0 })
		m.Close()
	})
	listening, err := m.Listen(t.Context(), "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listening.String(), requests
}

func apply(ctx context.Context, w Workload, addr string) (Result, error) {
	return applySlowly(ctx, nil, w, addr, 0)
}

// applySlowly delays each message on its way to the client's Handler.
func applySlowly(ctx context.Context, host stack.Stack, w Workload, addr string, delay time.Duration) (Result, error) {
	c, err := NewClient(w, testSendBytes)
	if err != nil {
		return Result{}, err
	}
	handle := func(ctx context.Context, conn *messenger.Conn, m *messenger.Message) {
		time.Sleep(delay)
		c.Handle(ctx, conn, m)
	}
	m, err := messenger.New(messenger.Options{Stack: host, Handler: handle, OnEvent: c.OnEvent, Policy: c.Policy, TotalRecvBytes: testBacklog})
	if err != nil {
		return Result{}, err
	}
	defer m.Close()
	return c.Run(ctx, m, addr)
}

func mustApply(t *testing.T, w Workload, addr string) Result {
	t.Helper()
	r, err := apply(t.Context(), w, addr)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestCountIsExactInEveryShape(t *testing.T) {
	for _, mode := range []Mode{Async, Call, Stream} {
		for name, change := range map[string]func(*Workload){
			"plain":                     func(*Workload) {},
			"empty":                     func(w *Workload) { w.Size, w.ReplySize, w.Verify = 0, 0, true },
			"verified on several conns": func(w *Workload) { w.Conns, w.IdleConns, w.Verify, w.Lossless = 3, 2, true, true },
			"verified heap":             func(w *Workload) { w.Alloc, w.Verify, w.Size = Heap, true, 70000 },
			"open loop":                 func(w *Workload) { w.Rate, w.Conns = 20000, 2 },
			"fewer than the window":     func(w *Workload) { w.Count, w.Conns = 2, 3 },
			"window over the queue":     func(w *Workload) { w.Size, w.ReplySize, w.Depth, w.Count = 1<<20, 1<<20, 20, 45 },
		} {
			t.Run(fmt.Sprint(mode, ",", name), func(t *testing.T) {
				w := counted(mode, 100, 8, 500)
				change(&w)
				addr, requests := serve(t, nil)
				r := mustApply(t, w, addr)
				if r.Err() != nil || r.Ops != w.Count || requests.Load() != w.Count {
					t.Errorf("got %d ops, %d at the server and %v; want %d and no error", r.Ops, requests.Load(), r.Err(), w.Count)
				}
				if r.Stack != "posix" || r.Provider != "tcp" || r.Security != "crc" || r.Lossless != w.Lossless || r.P50 <= 0 || r.P999 < r.P50 {
					t.Errorf("got %+v, want posix, tcp, crc, lossless=%v and ordered percentiles", r, w.Lossless)
				}
			})
		}
	}
}

func TestStreamWaitsForItsReceipts(t *testing.T) {
	simulate(t, func(t *testing.T, host stack.Stack) {
		const slowHandler = 50 * time.Millisecond
		addr, _ := serveOn(t, host, nil)
		r, err := applySlowly(t.Context(), host, counted(Stream, 100, 1, 10), addr, slowHandler)
		if want := 0.99 * float64(slowHandler.Microseconds()); err != nil || r.Err() != nil || r.Ops != 10 || r.P50 < want {
			t.Errorf("got %+v and %v, want 10 ops and a p50 of at least %v us", r, err, want)
		}
	})
}

func TestWarmupIsNotCounted(t *testing.T) {
	simulate(t, func(t *testing.T, host stack.Stack) {
		w := counted(Async, 64, 1, 0)
		w.Warmup, w.Duration = 295*time.Millisecond, 195*time.Millisecond
		addr, requests := serveOn(t, host, func(_ int64, m *messenger.Message, pass func(*messenger.Message)) {
			time.Sleep(10 * time.Millisecond)
			pass(m)
		})
		if r, err := applySlowly(t.Context(), host, w, addr, 0); err != nil || r.Err() != nil || r.Ops != 20 || requests.Load() != 50 {
			t.Errorf("got %d ops of %d requests, %v and %v, want 20 of 50", r.Ops, requests.Load(), err, r.Err())
		}
	})
}

func TestFaultsAreCounted(t *testing.T) {
	type faults struct{ lost, duplicated, corrupt, reordered int64 }
	var held *messenger.Message
	for name, tt := range map[string]struct {
		strike func(m *messenger.Message, pass func(*messenger.Message))
		want   faults
	}{
		"dropped": {func(*messenger.Message, func(*messenger.Message)) {}, faults{lost: 1}},
		"doubled": {func(m *messenger.Message, pass func(*messenger.Message)) { pass(m); pass(m) }, faults{duplicated: 1}},
		"late":    {func(m *messenger.Message, _ func(*messenger.Message)) { held = m.Retain() }, faults{reordered: 1}},
		"last bit flipped": {func(m *messenger.Message, pass func(*messenger.Message)) {
			data := m.Data.AppendTo(nil)
			data[len(data)-1] ^= 1
			changed := &messenger.Message{Type: m.Type, TID: m.TID, Data: stack.Buffers{stack.Borrow(data)}}
			stampOf(m).put(changed)
			pass(changed)
		}, faults{corrupt: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			addr, _ := serve(t, func(n int64, m *messenger.Message, pass func(*messenger.Message)) {
				if n == 7 {
					tt.strike(m, pass)
					return
				}
				if pass(m); held != nil {
					pass(held)
					held.Release()
					held = nil
				}
			})
			w := counted(Stream, 100, 1, 50)
			w.Verify = true
			r := mustApply(t, w, addr)
			if got := (faults{r.Lost, r.Duplicated, r.Corrupt, r.Reordered}); got != tt.want || r.Err() == nil || r.Ops != 50-tt.want.lost {
				t.Errorf("got %+v in %d ops and %v, want %+v and an error", got, r.Ops, r.Err(), tt.want)
			}
		})
	}
}

func TestAMissingReplyEndsTheRun(t *testing.T) {
	simulate(t, func(t *testing.T, host stack.Stack) {
		addr, _ := serveOn(t, host, func(n int64, m *messenger.Message, pass func(*messenger.Message)) {
			if n != 7 {
				pass(m)
			}
		})
		w := counted(Async, 64, 4, 50)
		w.Timeout = 2 * time.Second
		if r, err := applySlowly(t.Context(), host, w, addr, 0); err != nil || r.Ops != 49 || r.Lost != 1 || r.Errors != 1 || !strings.Contains(r.Failure, "--timeout") {
			t.Errorf("got %+v and %v, want 49 ops, 1 lost, and a failure that names --timeout", r, err)
		}
	})
}

func TestOpenLoopChargesAPauseToEveryMessageThatWasDue(t *testing.T) {
	const pause = 300 * time.Millisecond
	addr, _ := serve(t, func(n int64, m *messenger.Message, pass func(*messenger.Message)) {
		if n == 1 {
			time.Sleep(pause)
		}
		pass(m)
	})
	w := counted(Call, 64, 1, 100)
	w.Rate = 1000
	if r := mustApply(t, w, addr); r.P50 < float64((pause - 100*time.Millisecond).Microseconds()) {
		t.Errorf("p50 = %v us, want most of the %v pause", r.P50, pause)
	}
}

func TestAnInterruptedRunIsAFailureWithAResult(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	addr, _ := serve(t, func(n int64, m *messenger.Message, pass func(*messenger.Message)) {
		if pass(m); n == 100 {
			cancel(errors.New("enough"))
		}
	})
	if r, err := apply(ctx, counted(Async, 64, 8, 1<<40), addr); err != nil || r.Failure != "enough" || r.Ops < 92 {
		t.Errorf("got %+v and %v, want the ops so far and the cause", r, err)
	}
}

func TestServerRefusesRepliesOverItsLimit(t *testing.T) {
	addr, _ := serve(t, nil)
	w := counted(Async, 64, 1, 1)
	w.ReplySize = testMaxMessage + 1
	if _, err := apply(t.Context(), w, addr); err == nil || !strings.Contains(err.Error(), "message limit") {
		t.Errorf("got %v, want a refusal that names the limit", err)
	}
}

func TestAMessageAllocatesNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes pools drop what they are given")
	}
	const count = 50_000
	for _, mode := range []Mode{Async, Call, Stream} {
		addr, _ := serve(t, nil)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		mustApply(t, counted(mode, 64, 32, count), addr)
		runtime.ReadMemStats(&after)
		if each := float64(after.Mallocs-before.Mallocs) / count; each > 0.2 {
			t.Errorf("%s: %.2f allocations a message with the set-up, want close to 0", mode, each)
		}
	}
}
