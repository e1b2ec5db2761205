package rpc_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

type countingStack struct {
	stack.Stack
	dials *atomic.Int64
}

func (s countingStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s.dials.Add(1)
	return s.Stack.Dial(ctx, addr)
}

func TestDialsAreLazyAndBackOff(t *testing.T) {
	simulate(t, func(w *world) {
		const ip, addr = "10.0.1.1", "10.0.1.1:7000"
		var dials atomic.Int64
		w.host = func(ip string) stack.Stack { return countingStack{w.network.Host(ip), &dials} }
		c := w.dial(addr, rpc.ClientOptions{})
		if time.Sleep(time.Second); dials.Load() != 0 {
			t.Errorf("%d dials before the first call", dials.Load())
		}
		for range 2000 { // for 20 s
			w.wantCode(c.ping(w.ctx()), codes.Unavailable, addr, "refused")
			time.Sleep(10 * time.Millisecond)
		}
		if got := dials.Load(); got < 10 || got > 14 { // eight pauses from 20 ms to 2.56 s, and then of 4 to 5 s
			t.Errorf("%d dials in 20 s, want 10 to 14", got)
		}
		w.wantCode(c.ping(w.within(time.Second), grpc.WaitForReady(true)), codes.DeadlineExceeded, "refused")

		patient := c.start(w.ctx(), nil, grpc.WaitForReady(true))
		time.Sleep(time.Second)
		w.serveAt(w.hostAt(ip), addr, stub{}, rpc.ServerOptions{})
		w.check(<-patient)
	})
}

func TestCallsAreSpreadOverTheServersThatAreUp(t *testing.T) {
	simulate(t, func(w *world) {
		servers := []*server{w.serve(stub{}, rpc.ServerOptions{}), w.serve(stub{}, rpc.ServerOptions{}), w.serve(stub{}, rpc.ServerOptions{})}
		c := w.dial(strings.Join([]string{servers[0].addr, servers[1].addr, "10.0.1.1:1", servers[2].addr}, ", "), rpc.ClientOptions{})
		w.check(c.ping(w.ctx()))
		settle()
		for range 30 {
			w.check(c.call(w.ctx(), nil))
		}
		for i, s := range servers {
			if got := s.count(unarySection, "calls"); got != 10 {
				t.Errorf("server %d had %d of 30 calls, want 10", i, got)
			}
		}
	})
}

func TestNamesAreResolvedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		var ips atomic.Pointer[[]string]
		servers := map[string]*server{}
		for _, ip := range []string{"10.0.1.1", "10.0.1.2", "10.0.1.3"} {
			servers[ip] = w.serveAt(w.hostAt(ip), ip+":7000", stub{}, rpc.ServerOptions{})
		}
		c := w.dial("store.test:7000", rpc.WithLookupHost(func(_ context.Context, host string) ([]string, error) {
			if known := ips.Load(); known != nil && host == "store.test" {
				return *known, nil
			}
			return nil, errors.New("no such host")
		}))
		wantServers := func(want ...string) {
			t.Helper()
			var got []string
			for range 4 {
				var p peer.Peer
				w.check(c.ping(w.ctx(), grpc.Peer(&p)))
				got = append(got, p.Addr.(*net.TCPAddr).IP.String())
			}
			if slices.Sort(got); !slices.Equal(slices.Compact(got), want) {
				t.Errorf("the calls went to %v, want %v", got, want)
			}
		}
		w.wantCode(c.ping(w.ctx()), codes.Unavailable, "store.test", "no such host")
		ips.Store(&[]string{"10.0.1.1"})
		time.Sleep(time.Second)
		wantServers("10.0.1.1")

		// The server moves, and the next call follows it.
		ips.Store(&[]string{"10.0.1.2"})
		servers["10.0.1.1"].Close()
		settle()
		wantServers("10.0.1.2")

		// With no failure, a change takes half a minute.
		ips.Store(&[]string{"10.0.1.2", "10.0.1.3"})
		time.Sleep(31 * time.Second)
		wantServers("10.0.1.2", "10.0.1.3")

		// While the name does not resolve, its addresses stay.
		ips.Store(nil)
		time.Sleep(31 * time.Second)
		wantServers("10.0.1.2", "10.0.1.3")

		// An address that is gone keeps its open calls.
		streams := []pb.TestService_FullDuplexCallClient{must(c.FullDuplexCall(w.ctx())), must(c.FullDuplexCall(w.ctx()))}
		ips.Store(&[]string{"10.0.1.3"})
		time.Sleep(31 * time.Second)
		wantServers("10.0.1.3")
		for _, stream := range streams {
			w.check(roundTrip(stream, text("hello")))
		}
	})
}

func TestOnlyACallThatDidNotRunIsRetried(t *testing.T) {
	simulate(t, func(w *world) {
		var mu sync.Mutex
		runs := map[int32]int{}
		service := stub{unary: func(_ context.Context, r *request) (*response, error) {
			mu.Lock()
			runs[r.ResponseSize]++
			mu.Unlock()
			time.Sleep(time.Second)
			return &response{}, nil
		}}
		doomed, spare := w.serve(service, rpc.ServerOptions{}), w.serve(service, rpc.ServerOptions{})
		c := w.dial(doomed.addr+","+spare.addr, rpc.ClientOptions{})
		w.check(c.ping(w.ctx()))
		settle()

		// Of the first two calls one runs on the doomed server. Of the others,
		// ten are for it, and most of those are still queued at the client.
		var calls sync.WaitGroup
		errs := make([]error, 22)
		for i := range errs {
			if i == 2 {
				w.network.Stall(c.ip, doomed.ip)
			}
			calls.Go(func() { _, errs[i] = c.UnaryCall(w.ctx(), &request{ResponseSize: int32(i), Payload: body(1 << 20)}) })
			settle()
		}
		w.network.Cut(c.ip, doomed.ip)
		w.network.Resume(c.ip, doomed.ip)
		calls.Wait()

		failed := func(errs []error) int {
			return len(slices.DeleteFunc(slices.Clone(errs), func(err error) bool { return err == nil }))
		}
		if failed(errs[:2]) != 1 || failed(errs[2:]) > 2 {
			t.Errorf("got %v; want a failure of the call that ran, and of no more than had begun to leave", errs)
		}
		w.wantCode(errors.Join(errs[:2]...), codes.Unavailable)
		mu.Lock()
		defer mu.Unlock()
		for call, n := range runs {
			if n > 1 {
				t.Errorf("call %d ran %d times", call, n)
			}
		}
	})
}

func TestALosslessPolicyCarriesCallsAcrossACut(t *testing.T) {
	simulate(t, func(w *world) {
		o := messenger.Options{Policy: func(messenger.Peer) messenger.Policy { return messenger.Policy{Delivery: messenger.Lossless} }}
		s := w.serve(stub{}, rpc.ServerOptions{Messenger: o})
		c := w.dial(s.addr, rpc.ClientOptions{Messenger: o})
		stream := must(c.FullDuplexCall(w.ctx()))
		for range 3 {
			w.network.CutAfter(c.ip, s.ip, 50<<10)
			w.check(roundTrip(stream, body(100<<10)))
		}
		if got := c.count(workerSection, "msgr_reconnects"); got != 3 {
			t.Errorf("%d reconnects, want 3", got)
		}
	})
}

func TestARollingRestartFailsNoCall(t *testing.T) {
	onEachStack(t, func(w *world) {
		w.listen = "127.0.54.1" // no other test's socket takes a port here during a restart
		var ran, done atomic.Int64
		service := stub{unary: func(_ context.Context, r *request) (*response, error) {
			ran.Add(1)
			time.Sleep(time.Duration(r.ResponseSize))
			return &response{Payload: r.Payload}, nil
		}}
		var servers [3]*server
		var addrs []string
		for i := range servers {
			servers[i] = w.serve(service, rpc.ServerOptions{})
			addrs = append(addrs, servers[i].addr)
		}
		c, ctx := w.dial(strings.Join(addrs, ","), rpc.ClientOptions{}), w.ctx()

		var load sync.WaitGroup
		var stop atomic.Bool
		defer load.Wait()
		defer stop.Store(true)
		for i := range 12 {
			load.Go(func() {
				for p := body([]int{10, 100 << 10}[i%2]); !stop.Load(); {
					var err error
					if i < 4 {
						err = converse(ctx, c, p)
					} else if _, err = c.UnaryCall(ctx, &request{Payload: p, ResponseSize: int32(i / 8 * 1e6)}); err == nil {
						done.Add(1)
					}
					if err != nil {
						w.Error(err)
						return
					}
				}
			})
		}
		for i := range rounds(3) * len(servers) {
			before := done.Load()
			testenv.Eventually(w, "more calls", func() bool { return done.Load() > before+50 || w.Failed() })
			s := &servers[i%len(servers)]
			w.check((*s).Shutdown(ctx))
			*s = w.serveAt(w.hostAt(w.listen), (*s).addr, service, rpc.ServerOptions{})
		}
		stop.Store(true)
		if load.Wait(); ran.Load() != done.Load() {
			w.Errorf("%d calls ran %d times", done.Load(), ran.Load())
		}
	})
}

// converse makes a streaming call of a few round trips.
func converse(ctx context.Context, c *client, p *pb.Payload) error {
	stream, err := c.FullDuplexCall(ctx)
	for i := 0; i < 5 && err == nil; i++ {
		err = roundTrip(stream, p)
	}
	if err != nil {
		return err
	}
	_ = stream.CloseSend() // never fails
	_, err = stream.Recv()
	return ignoreEOF(err)
}
