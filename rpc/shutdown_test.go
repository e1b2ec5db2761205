package rpc_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
)

func shutDown(ctx context.Context, shutdown func(context.Context) error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- shutdown(ctx) }()
	settle()
	return done
}

func TestOpenCallsGoOnDuringShutdown(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		ctx, cancel := context.WithCancel(w.ctx())
		stream, waiting := must(c.FullDuplexCall(w.ctx())), c.start(ctx, nil)
		settle()
		done := shutDown(w.ctx(), s.Shutdown)

		w.wantCode(c.ping(w.ctx()), codes.Unavailable, "shutting down")
		for range 12 { // past the grace, and past a window
			w.check(roundTrip(stream, body(1<<20)))
			time.Sleep(time.Second)
		}
		cancel()
		w.wantCode(<-waiting, codes.Canceled)
		if settle(); len(done) > 0 {
			t.Fatalf("Shutdown returned %v with a stream open", <-done)
		}
		w.check(stream.CloseSend())
		if time.Sleep(100 * time.Millisecond); len(done) == 0 {
			t.Fatal("Shutdown still waits")
		}
		w.check(<-done)
		_, err := stream.Recv()
		w.check(ignoreEOF(err))
	})
}

func TestShutdownSaysWhatItCutShort(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		stream, waiting := must(c.FullDuplexCall(w.ctx())), c.start(w.ctx(), nil)
		settle()
		if err := s.Shutdown(w.within(time.Second)); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "2 of them") {
			t.Errorf("got %v, want the deadline and two calls", err)
		}
		w.wantCode(<-waiting, codes.Unavailable)
		w.wantCode(roundTrip(stream, nil), codes.Unavailable)
	})
}

func TestAClientThatDoesNotGoAwayCannotHoldUpShutdown(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: func(context.Context, *request) (*response, error) {
			time.Sleep(time.Second)
			return &response{}, nil
		}}, rpc.ServerOptions{})
		r, began := w.rawClient(s), time.Now()
		done := shutDown(w.ctx(), s.Shutdown)
		for id := uint64(1); len(done) == 0; id++ { // always one running
			go r.call(unaryOpening(id), nil) //nolint:errcheck // the last ones are refused
			time.Sleep(100 * time.Millisecond)
		}
		if w.check(<-done); time.Since(began) > 7*time.Second {
			t.Errorf("Shutdown took %v", time.Since(began))
		}
	})
}

func TestACallThatAServerTurnsAwayGoesElsewhere(t *testing.T) {
	simulate(t, func(w *world) {
		var refusals atomic.Int64
		refusal := encoded(envelope.Envelope{Flags: envelope.End | envelope.GoAway, Code: codes.Unavailable})
		leaving := w.bareServer(answer(refusal, nil, &refusals))
		c := w.dial(leaving+","+w.serve(stub{}, rpc.ServerOptions{}).addr, rpc.ClientOptions{})
		for range 10 {
			w.check(c.ping(w.ctx()))
			settle()
		}
		if refusals.Load() == 0 {
			t.Error("no call was turned away")
		}
	})
}

// The Messenger's own Shutdown takes no more messages of a stream.
func TestAStreamEndsIfOnlyTheMessengerIsShutDown(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: untilCancelled}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		stream := must(c.FullDuplexCall(w.ctx()))
		c.start(w.within(time.Second), nil)
		settle()
		done := shutDown(w.ctx(), s.Messenger().Shutdown)
		w.wantCode(roundTrip(stream, nil), codes.Unavailable, "shutting down")
		if time.Sleep(10 * time.Second); len(done) == 0 {
			t.Error("the Messenger still waits")
		}
	})
}
