package rpc_test

import (
	"context"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/internal/window"
)

// Once the method has proved quick, its calls run on the reader's goroutine.
func TestCallsThatBlockAreConcurrent(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: func(_ context.Context, r *request) (*response, error) {
			if r.Payload != nil {
				time.Sleep(time.Second)
			}
			return &response{}, nil
		}}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		for range 200 {
			w.check(c.call(w.ctx(), nil))
		}
		began := time.Now()
		var calls []<-chan error
		for range 1000 {
			calls = append(calls, c.start(w.ctx(), text("sleep")))
		}
		for _, done := range calls {
			w.check(<-done)
		}
		if took, handoffs := time.Since(began), s.count(workerSection, "msgr_handler_handoffs"); took > 1020*time.Millisecond || handoffs == 0 {
			t.Errorf("1000 calls of a second took %v, and the reader was held up %d times; want about a second, and a few", took, handoffs)
		}
	})
}

func TestCallsPastTheBoundsAreRefused(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{MaxCalls: 5, MaxCallsPerPeer: 3})
		first, second := w.dial(s.addr, rpc.ClientOptions{}), w.dial(s.addr, rpc.ClientOptions{})
		ctx, cancel := context.WithCancel(w.ctx())
		first.start(ctx, nil)
		first.start(ctx, nil)
		must(first.FullDuplexCall(ctx))
		settle()
		w.wantCode(first.ping(ctx), codes.ResourceExhausted, "MaxCallsPerPeer")
		w.wantCode(roundTrip(must(first.FullDuplexCall(ctx)), nil), codes.ResourceExhausted, "MaxCallsPerPeer")
		w.check(second.ping(ctx))
		second.start(ctx, nil)
		second.start(ctx, nil)
		settle()
		w.wantCode(second.ping(ctx), codes.ResourceExhausted, "raise ServerOptions.MaxCalls")
		cancel()
		settle()
		w.check(first.ping(w.ctx()))
	})
}

func TestOneCallAtATimeNeverMeetsABoundOfOne(t *testing.T) {
	w := onTCP(t)
	c := w.dial(w.serve(stub{}, rpc.ServerOptions{MaxCalls: 1, MaxCallsPerPeer: 1}).addr, rpc.ClientOptions{})
	ctx, large := w.ctx(), body(40<<10)
	for range 300 {
		w.check(c.call(ctx, nil))
		w.check(c.call(ctx, large))
	}
}

func TestAPeerCannotTakeAllTheMemory(t *testing.T) {
	const limit = 8 << 20
	withRequest := func(opts ...grpc.CallOption) func(*world, *client) error {
		return func(w *world, c *client) error {
			done := c.start(w.ctx(), &pb.Payload{Body: make([]byte, 600<<10)}, opts...)
			if settle(); len(done) > 0 {
				return <-done
			}
			return nil
		}
	}
	withStream := func(sizes ...int) func(*world, *client) error {
		return func(w *world, c *client) error {
			stream := must(c.FullDuplexCall(w.ctx()))
			for _, size := range sizes {
				if stream.Send(&streamIn{Payload: body(size)}) != nil {
					_, err := stream.Recv()
					return err
				}
				settle()
			}
			return nil
		}
	}
	for name, hog := range map[string]func(*world, *client) error{
		"requests":               withRequest(),
		"compressed requests":    withRequest(grpc.UseCompressor(gzip.Name)),
		"unread messages":        withStream(0, 600<<10, 0, 0),
		"messages that are read": withStream(600<<10, 0, 0),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				s := w.serve(stub{unary: untilCancelled, duplex: func(stream duplexServer) error {
					_, err := stream.Recv()
					<-stream.Context().Done()
					return err
				}}, rpc.ServerOptions{MaxBytes: limit})
				c := w.dial(s.addr, rpc.ClientOptions{})
				var err error
				for i := 0; i < 20 && err == nil; i++ {
					err = hog(w, c)
				}
				if w.wantCode(err, codes.ResourceExhausted, "MaxBytes"); s.Held() < limit/4 || s.Held() > limit/2+1<<20 {
					t.Errorf("the peer holds %d bytes, want about half of %d", s.Held(), limit)
				}
				w.check(w.dial(s.addr, rpc.ClientOptions{}).ping(w.ctx()))
			})
		})
	}
}

func TestAStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	for _, size := range []int{0, 100 << 10} {
		simulate(t, func(w *world) {
			var up, down atomic.Int64
			p := body(size)
			flood := func(count *atomic.Int64, send func() error) {
				for send() == nil {
					count.Add(int64(size + window.Overhead))
				}
			}
			c := w.pair(stub{duplex: func(stream duplexServer) error {
				if must(stream.Recv()).Payload == nil {
					return stub{}.FullDuplexCall(stream)
				}
				flood(&down, func() error { return stream.Send(&streamOut{Payload: p}) })
				return nil
			}})
			unread := must(c.FullDuplexCall(w.ctx()))
			go flood(&up, func() error { return unread.Send(&streamIn{Payload: p}) })
			time.Sleep(time.Second)
			if least, most := int64(window.First*9/10), int64(window.First+2*(size+window.Overhead)); min(up.Load(), down.Load()) < least || max(up.Load(), down.Load()) > most {
				t.Errorf("%d bytes went up and %d down, want a window of %d", up.Load(), down.Load(), window.First)
			}
			other := must(c.FullDuplexCall(w.ctx()))
			w.check(other.Send(&streamIn{}))
			for range 3 {
				w.check(roundTrip(other, body(1<<20)))
				w.check(c.call(w.ctx(), body(1<<20)))
			}
			for range 2 * window.First / (size + window.Overhead) { // and it goes on when it is read
				must(unread.Recv())
			}
		})
	}
}

func TestAClientThatStopsReadingHoldsUpNoOther(t *testing.T) {
	simulate(t, func(w *world) {
		const limit = 16 << 20
		large := body(256 << 10)
		s := w.serve(stub{unary: func(context.Context, *request) (*response, error) {
			return &response{Payload: large}, nil
		}}, rpc.ServerOptions{MaxBytes: limit, Messenger: messenger.Options{
			Policy: func(messenger.Peer) messenger.Policy { return messenger.Policy{SendBytes: 256 << 10} },
		}})
		deaf := w.rawClient(s)
		deaf.socket.deafen()
		for id := range uint64(100) {
			go deaf.call(unaryOpening(id+1), nil) //nolint:errcheck // it never returns a reply
			settle()
		}
		if held := s.Held(); held < limit/4 || held > limit/2+1<<20 {
			t.Errorf("100 replies that are not read hold %d bytes, want about half of %d", held, limit)
		}
		c := w.dial(s.addr, rpc.ClientOptions{})
		began := time.Now()
		for range 10 {
			w.check(c.call(w.ctx(), nil))
			w.check(roundTrip(must(c.FullDuplexCall(w.ctx())), large))
		}
		if took := time.Since(began); took > 100*time.Millisecond {
			t.Errorf("another client's calls took %v", took)
		}
	})
}

// With a delay, the simulated link carries 64 KiB in each millisecond.
func TestSmallCallsPassBulk(t *testing.T) {
	for _, direction := range []string{"requests", "replies", "stream", "small messages"} {
		simulate(t, func(w *world) {
			large := body(3 << 20)
			s := w.serve(stub{
				unary: func(_ context.Context, r *request) (*response, error) {
					if r.Payload != nil {
						return &response{}, nil
					}
					return &response{Payload: large}, nil
				},
				duplex: func(stream duplexServer) (err error) {
					for part := range slices.Chunk(large.Body, int(must(stream.Recv()).ResponseParameters[0].Size)) {
						err = stream.Send(&streamOut{Payload: &pb.Payload{Body: part}})
					}
					return err
				},
			}, rpc.ServerOptions{})
			c := w.dial(s.addr, rpc.ClientOptions{})
			w.check(c.ping(w.ctx()))
			w.network.Delay(c.ip, s.ip, time.Millisecond)
			began := time.Now()
			var bulk sync.WaitGroup
			for range 8 {
				bulk.Go(func() {
					switch direction {
					case "requests":
						must(c.UnaryCall(w.ctx(), &request{Payload: large}))
					case "replies":
						must(c.UnaryCall(w.ctx(), &request{}))
					case "stream":
						download(w, c, len(large.Body))
					case "small messages":
						download(w, c, 8<<10)
					}
				})
			}
			time.Sleep(100 * time.Millisecond)
			w.check(c.ping(w.ctx()))
			small := time.Since(began) - 100*time.Millisecond
			if bulk.Wait(); small > 30*time.Millisecond || time.Since(began) < 300*time.Millisecond {
				t.Errorf("bulk in the %s: a small call took %v, and the bulk %v", direction, small, time.Since(began))
			}
		})
	}
}

func download(w *world, c *client, messageSize int) {
	stream := must(c.FullDuplexCall(w.ctx()))
	err := stream.Send(&streamIn{ResponseParameters: []*pb.ResponseParameters{{Size: int32(messageSize)}}})
	for err == nil {
		_, err = stream.Recv()
	}
	if ignoreEOF(err) != nil {
		w.Error(err)
	}
}

func TestAStreamKeepsItsOrderWhateverTheSizes(t *testing.T) {
	onEachStack(t, func(w *world) {
		c := w.pair(stub{})
		var streams sync.WaitGroup
		for seed := range uint64(rounds(3) + 1) {
			r := rand.New(rand.NewPCG(seed, 0))
			sizes := make([]int, 150)
			for i := range sizes {
				sizes[i] = r.IntN([]int{10, 10, 1000, 40 << 10, 40 << 10, 1 << 20}[r.IntN(6)])
			}
			stream := must(c.FullDuplexCall(w.ctx()))
			streams.Go(func() {
				for _, size := range sizes {
					_ = stream.Send(&streamIn{Payload: &pb.Payload{Body: make([]byte, size)}}) // Recv has any error
				}
				_ = stream.CloseSend()
			})
			streams.Go(func() {
				for i, size := range sizes {
					if out, err := stream.Recv(); err != nil || len(out.GetPayload().GetBody()) != size {
						w.Errorf("seed %d: message %d has %d bytes (%v), want %d", seed, i, len(out.GetPayload().GetBody()), err, size)
						return
					}
				}
				if _, err := stream.Recv(); err != io.EOF { //nolint:errorlint // gRPC promises the value itself
					w.Errorf("seed %d: got %v after the last message", seed, err)
				}
			})
		}
		streams.Wait()
	})
}

func TestNestedCallsInACircleDoNotDeadlock(t *testing.T) {
	for name, tt := range map[string]struct {
		limit   int
		allowed codes.Code
	}{"within the bounds": {0, codes.OK}, "past them": {8, codes.ResourceExhausted}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				tight := messenger.Options{TotalSendBytes: 1 << 20, TotalRecvBytes: 1 << 20, Policy: func(messenger.Peer) messenger.Policy {
					return messenger.Policy{SendBytes: 128 << 10, RecvBytes: 128 << 10}
				}}
				var clients [3]*client
				for i := range clients {
					s := w.serve(stub{unary: func(ctx context.Context, r *request) (*response, error) {
						if r.ResponseSize == 0 {
							return &response{Payload: r.Payload}, nil
						}
						return clients[(i+1)%3].UnaryCall(ctx, &request{ResponseSize: r.ResponseSize - 1, Payload: r.Payload})
					}}, rpc.ServerOptions{Messenger: tight, MaxCalls: tt.limit})
					clients[i] = w.dial(s.addr, rpc.ClientOptions{Messenger: tight})
				}
				var calls sync.WaitGroup
				for i := range 90 {
					calls.Go(func() {
						_, err := clients[i%3].UnaryCall(w.within(10*time.Second), &request{ResponseSize: 7, Payload: body(i % 2 * 100 << 10)})
						if err != nil && status.Code(err) != tt.allowed {
							t.Error(err)
						}
					})
				}
				calls.Wait()
			})
		})
	}
}

func TestAnIdleServerLetsItsGoroutinesGo(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.pair(stub{})
		w.check(c.ping(w.ctx()))
		before := runtime.NumGoroutine()
		ctx, cancel := context.WithCancel(w.ctx())
		finished := make(chan error, 200)
		for range cap(finished) {
			w.check(roundTrip(must(c.FullDuplexCall(ctx, grpc.OnFinish(func(err error) { finished <- err }))), nil))
		}
		cancel()
		if time.Sleep(3 * time.Second); runtime.NumGoroutine() > before+20 || len(finished) != cap(finished) {
			t.Errorf("%d goroutines became %d, and %d streams have finished", before, runtime.NumGoroutine(), len(finished))
		}
	})
}
