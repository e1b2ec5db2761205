package rpc_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/rpc"
)

func TestEachMethodIsCounted(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{unary: func(_ context.Context, r *request) (*response, error) {
			time.Sleep(time.Second)
			return &response{}, status.Error(codes.Code(r.ResponseSize), "")
		}}, rpc.ServerOptions{})
		c := w.dial(s.addr, rpc.ClientOptions{})
		for _, want := range []codes.Code{codes.OK, codes.OK, codes.NotFound, 99} {
			_, err := c.UnaryCall(w.ctx(), &request{ResponseSize: int32(want)})
			w.wantCode(err, want)
		}
		c.start(w.ctx(), nil)
		settle()
		for section, r := range map[string]*record{unarySection: &s.record, "rpc::Client-" + unaryMethod[1:]: &c.record} {
			for name, want := range map[string]int64{
				"calls": 5, "open_calls": 1, "status_ok": 2, "status_not_found": 1, "status_unknown": 1, "status_internal": 0, "latency": 4,
			} {
				if got := r.count(section, name); got != want {
					t.Errorf("%s: %s is %d, want %d", section, name, got, want)
				}
			}
			if latency, _ := r.counters.Read(section, "latency"); latency.Sum.Round(100*time.Millisecond) != 4*time.Second {
				t.Errorf("%s: the calls took %v, want 4s", section, latency.Sum)
			}
		}
		s.Close()
		c.Close()
		if left := append(s.counters.Snapshot(), c.counters.Snapshot()...); len(left) > 0 {
			t.Errorf("%s is still published", left[0].Name)
		}
	})
}

func TestEachCodeHasItsNameInGRPC(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.pair(stub{unary: func(_ context.Context, r *request) (*response, error) {
			return &response{}, status.Error(codes.Code(r.ResponseSize), "")
		}})
		for number, name := range code.Code_name {
			_, err := c.UnaryCall(w.ctx(), &request{ResponseSize: number})
			if got := c.count("rpc::Client-"+unaryMethod[1:], "status_"+strings.ToLower(name)); got != 1 {
				t.Errorf("after %v, the count of %s is %d", err, name, got)
			}
		}
	})
}

func TestMethodNamesCannotMakeSectionsWithoutBound(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.serve(stub{}, rpc.ServerOptions{})
		c, before := w.dial(s.addr, rpc.ClientOptions{}), len(s.counters.Snapshot())
		w.wantCode(c.Invoke(w.ctx(), "/"+strings.Repeat("long", 100)+"/Method", nil, nil), codes.Unimplemented)
		for i := range 400 {
			w.wantCode(c.Invoke(w.ctx(), fmt.Sprint("/no.Such/Method", i), nil, nil), codes.Unimplemented)
		}
		if got, other := len(s.counters.Snapshot()), s.count("rpc::Server-other", "status_unimplemented"); got != before || other != 401 {
			t.Errorf("the server has %d sections and %d other calls, want %d and 401", got, other, before)
		}
		if got, other := len(c.counters.Snapshot()), c.count("rpc::Client-other", "calls"); got > 258 || other != 146 {
			t.Errorf("the client has %d sections and %d other calls, want 256 for methods, and 146", got, other)
		}
	})
}
