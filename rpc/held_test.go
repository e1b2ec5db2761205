package rpc_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

func TestAWaitIsFollowedToTheMethodThatHoldsIt(t *testing.T) {
	simulate(t, func(w *world) {
		sharing := rpc.ServerOptions{Messenger: messenger.Options{ShareStalls: messenger.ShareAll}}
		tail := w.serve(stub{unary: untilCancelled}, sharing)
		onward := w.dial(tail.addr, rpc.ClientOptions{})
		middle := w.serve(stub{unary: func(ctx context.Context, r *request) (*response, error) { return onward.UnaryCall(ctx, r) }}, sharing)
		head := w.dial(middle.addr, rpc.ClientOptions{})
		done := head.start(w.within(10*time.Second), text("a"))
		time.Sleep(5 * time.Second)

		if held := tail.Messenger().Diagnose(); len(held) != 1 || held[0].Cause != stack.RequestsHeld || !strings.Contains(held[0].Detail, "/UnaryCall") {
			t.Errorf("the tail says %+v", held)
		}
		if ops, count := tail.Messenger().OpsInFlight(); count != 1 || !strings.Contains(ops[0].Description, "/UnaryCall") {
			t.Errorf("in flight: %+v", ops)
		}
		if waits := head.Messenger().Diagnose(); len(waits) != 1 || waits[0].WaitsFor != tail.addr || !strings.Contains(waits[0].Detail, "/UnaryCall") {
			t.Errorf("the head says %+v", waits)
		}
		w.wantCode(<-done, codes.DeadlineExceeded, "")
		settle()
		if ops := tail.Messenger().HistoricOps(); len(ops) != 1 || ops[0].Duration != 10 {
			t.Errorf("in the history: %+v", ops)
		}
	})
}
