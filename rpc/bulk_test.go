package rpc_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

// bulkEcho sends each message's bulk back beside its reply.
var bulkEcho = stub{
	unary: func(ctx context.Context, r *request) (*response, error) {
		return &response{Payload: r.Payload}, returnBulk(ctx)
	},
	duplex: func(stream duplexServer) error {
		for {
			in, err := stream.Recv()
			if err == nil {
				err = returnBulk(stream.Context())
			}
			if err == nil {
				err = stream.Send(&streamOut{Payload: in.Payload})
			}
			if err != nil {
				return ignoreEOF(err)
			}
		}
	},
}

func returnBulk(ctx context.Context) error {
	data := rpc.TakeBulk(ctx)
	defer data.Release()
	return rpc.AttachBulk(ctx, data)
}

// A lender counts the buffers that have not come back to it.
type lender struct{ out atomic.Int64 }

func (l *lender) Recycle() { l.out.Add(-1) }

func (l *lender) lend(p []byte) stack.Buffer {
	l.out.Add(1)
	return new(stack.Block).Lend(p, l)
}

func TestBulkGoesBesideMessages(t *testing.T) {
	onEachStack(t, func(w *world) { bulkGoesBesideMessages(w, 0, 10, 100<<10) })
}

func TestLabBulk(t *testing.T) { bulkGoesBesideMessages(onSoftRoCE(t), 10) }

func bulkGoesBesideMessages(w *world, messageSizes ...int) {
	c, l := w.pair(bulkEcho), new(lender)
	stream := must(c.FullDuplexCall(w.ctx()))
	for _, messageSize := range messageSizes {
		for _, size := range []int{0, 2, 1000, 40 << 10, 3 << 20} {
			p, want := body(messageSize), randomBytes(size)
			data := stack.Buffers{stack.Borrow(want[:size/2]), l.lend(want[size/2:])}
			check := func(got stack.Buffers, message []byte) {
				w.Helper()
				defer got.Release()
				if !bytes.Equal(got.AppendTo(nil), want) || !bytes.Equal(message, p.Body) {
					w.Errorf("%d bytes beside %d came back as %d beside %d, or changed", size, messageSize, got.Len(), len(message))
				}
			}
			var got stack.Buffers
			reply := must(c.UnaryCall(w.ctx(), &request{Payload: p}, rpc.SendBulk(data), rpc.RecvBulk(&got)))
			check(got, reply.Payload.Body)

			w.check(rpc.AttachBulk(stream.Context(), data))
			data.Release()
			w.check(stream.Send(&streamIn{Payload: p}))
			out := must(stream.Recv())
			check(rpc.TakeBulk(stream.Context()), out.Payload.Body)
		}
	}
	testenv.Eventually(w, "the buffers to come back", func() bool { return l.out.Load() == 0 })
}

// On shm, memory from AllocBulk is read in place by the peer.
func TestBulkIsNotCopied(t *testing.T) {
	if raceEnabled {
		t.Skip("under the race detector the messenger copies, to catch a use after Release")
	}
	const size = 512 << 10
	w := onShm(t)
	registered := func(data stack.Buffers) (n int) {
		for _, piece := range data {
			if strings.Contains(fmt.Sprintf("%T", piece.Owner()), "chunk.") {
				n += piece.Len()
			}
		}
		return n
	}
	var atServer atomic.Int64
	c := w.pair(stub{unary: func(ctx context.Context, _ *request) (*response, error) {
		in, out := rpc.TakeBulk(ctx), stack.Buffers{rpc.AllocBulk(ctx, size)}
		defer in.Release()
		defer out.Release()
		atServer.Store(int64(registered(in) + registered(out)))
		return &response{}, rpc.AttachBulk(ctx, out)
	}})
	w.check(c.ping(w.ctx()))
	exchange := func() (atClient int) {
		var in stack.Buffers
		out := stack.Buffers{c.AllocBulk(size)}
		defer out.Release()
		w.check(c.call(w.ctx(), nil, rpc.SendBulk(out), rpc.RecvBulk(&in)))
		defer in.Release()
		return registered(in) + registered(out)
	}
	testenv.Eventually(t, "the bulk to stay in the stack's own memory", func() bool {
		const most = 2*size - 16<<10 // the first bytes come with the frame's header
		return exchange() > most && atServer.Load() > most
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 20 {
		exchange()
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 20*size/4 {
		t.Errorf("20 calls allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestBulkThatNobodyTakesIsFreed(t *testing.T) {
	w, l := onShm(t), new(lender)
	data := stack.Buffers{l.lend(randomBytes(64 << 10))}
	s := w.serve(stub{
		unary: func(ctx context.Context, r *request) (*response, error) {
			if err := rpc.AttachBulk(ctx, data); r.Payload == nil {
				return &response{}, err
			}
			return nil, context.Canceled
		},
		duplex: func(stream duplexServer) error {
			for range 3 {
				_ = rpc.AttachBulk(stream.Context(), data) // the client may be gone
				_ = stream.Send(&streamOut{})
			}
			_ = rpc.AttachBulk(stream.Context(), data)
			<-stream.Context().Done()
			return nil
		},
	}, rpc.ServerOptions{})
	c := w.dial(s.addr, rpc.ClientOptions{})
	w.check(c.call(w.ctx(), nil, rpc.SendBulk(data)))
	w.wantCode(c.call(w.ctx(), text("fail"), rpc.SendBulk(data)), codes.Canceled)
	w.wantCode(c.call(w.ctx(), nil, rpc.SendBulk(data), grpc.MaxCallSendMsgSize(1000)), codes.ResourceExhausted)
	w.wantCode(c.call(w.ctx(), nil, grpc.MaxCallRecvMsgSize(1000)), codes.ResourceExhausted)

	ctx, cancel := context.WithCancel(w.ctx())
	stream := must(c.FullDuplexCall(ctx, rpc.SendBulk(data)))
	w.check(stream.Send(&streamIn{}))
	w.check(rpc.AttachBulk(stream.Context(), data))
	must(stream.Recv())
	must(stream.Recv())
	cancel()
	testenv.Eventually(t, "the handlers to return", func() bool { return s.Held() == 0 })
	if got := rpc.TakeBulk(stream.Context()); !bytes.Equal(got.AppendTo(nil), data[0].Bytes()) {
		t.Errorf("after the stream's end, the bulk of its last message has %d bytes, or has changed", got.Len())
	}
	data.Release()
	testenv.Eventually(t, "all memory to come back", func() bool {
		return l.out.Load() == 0 && w.lentChunks() == 0
	})
}

func TestBulkOutsideACallIsAnError(t *testing.T) {
	simulate(t, func(w *world) {
		if rpc.AttachBulk(w.ctx(), nil) == nil || rpc.TakeBulk(w.ctx()) != nil || rpc.AllocBulk(w.ctx(), 5).Len() != 5 {
			t.Error("a context with no call has bulk, or no memory")
		}
		onGRPC := w.pairOnGRPC(func(*grpc.Server) {}, nil)
		for _, option := range []grpc.CallOption{rpc.SendBulk(nil), rpc.RecvBulk(nil)} {
			w.wantCode(onGRPC.Invoke(w.ctx(), unaryMethod, nil, nil, option), codes.Internal, "cannot carry bulk")
		}
		c := w.pair(stub{})
		_, err := c.FullDuplexCall(w.ctx(), rpc.RecvBulk(new(stack.Buffers)))
		w.wantCode(err, codes.Internal, "TakeBulk")
		stream := must(c.FullDuplexCall(w.within(time.Second)))
		if time.Sleep(2 * time.Second); rpc.AttachBulk(stream.Context(), nil) == nil {
			t.Error("a stream that has ended takes bulk")
		}
	})
}
