//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	// Calls begin in bursts, so that small ones meet bulk on the way.
	burst, burstInterval = 6, 100 * time.Millisecond

	maxOpenCalls = 300 // at this many, bursts are left out
)

// A load makes calls at a steady pace while it is switched on.
type load struct {
	client *rpc.Client
	on     atomic.Bool
	open   atomic.Int32
}

func runLoad(ctx context.Context) error {
	var l load
	client, err := startClient(loadName, usageCommand,
		admin.Command{Prefix: "load on", Help: "make calls", Run: admin.Snapshot(func() bool { return l.on.Swap(true) })},
		admin.Command{Prefix: "load off", Help: "begin no more calls", Run: admin.Snapshot(func() bool { return l.on.Swap(false) })})
	if err != nil {
		return err
	}
	l.client = client.Client
	var calls sync.WaitGroup
	for next := uint64(0); sleep(ctx, burstInterval); {
		if !l.on.Load() || l.open.Load() >= maxOpenCalls {
			continue
		}
		for range burst {
			call := next
			next++
			l.open.Add(1)
			calls.Go(func() {
				defer l.open.Add(-1)
				entry{Call: call, Outcome: l.play(call)}.write()
			})
		}
	}
	calls.Wait()
	return client.Close()
}

func (l *load) play(call uint64) *outcome {
	s, began := newScript(*seed, call), now()
	ctx, cancel := context.WithTimeout(withCall(context.Background(), call), s.timeout)
	defer cancel()
	if s.cancelAfter > 0 {
		defer time.AfterFunc(s.cancelAfter, cancel).Stop()
	}
	// Lateness counts from when this process saw the context end, so a starved process is not blamed.
	noticed := make(chan time.Duration, 1)
	stop := context.AfterFunc(ctx, func() { noticed <- now() })

	invoke, want := l.stream, expectation(s.replies)
	if s.kind == unary {
		invoke = l.unary
	}
	trailer, err := invoke(ctx, s, func(body []byte, bulk stack.Buffers) { reportWrong(call, loadName, want.next(body, bulk)) })
	ended := now()
	if err == nil {
		reportWrong(call, loadName, want.end())
	}
	o := &outcome{
		Kind: s.kind, Began: began, Ended: ended, Route: trailer[routeKey],
		Code: status.Code(err), Message: fmt.Sprintf("%.500s", status.Convert(err).Message()),
		Cancelled: errors.Is(ctx.Err(), context.Canceled), Expired: ended-began >= s.timeout,
		Hurried: s.timeout < longDeadline, Held: s.held, Refused: s.refused,
	}
	if !stop() {
		o.Overdue = max(0, ended-<-noticed)
	}
	return o
}

func (l *load) unary(ctx context.Context, s script, check func([]byte, stack.Buffers)) (trailer metadata.MD, err error) {
	var reply wrapperspb.BytesValue
	var in stack.Buffers
	out := s.requests[0].makeBulk(l.client.AllocBulk)
	defer out.Release()
	err = l.client.Invoke(ctx, unary.method(), wrapperspb.Bytes(s.requests[0].makeBody()), &reply, rpc.SendBulk(out), rpc.RecvBulk(&in), grpc.Trailer(&trailer))
	if err == nil {
		check(reply.Value, in)
	}
	return trailer, err
}

func (l *load) stream(ctx context.Context, s script, check func([]byte, stack.Buffers)) (metadata.MD, error) {
	out, err := l.client.NewStream(ctx, s.kind.desc(), s.kind.method())
	if err != nil {
		return nil, err
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { // its errors come to the receiver too
		for _, m := range s.requests {
			if send(out, m.makeBody(), m.makeBulk(onHeap)) != nil {
				return
			}
		}
		_ = out.CloseSend()
	})
	sleep(ctx, s.readAfter)
	for {
		body, bulk, err := receive(out)
		if errors.Is(err, io.EOF) {
			return out.Trailer(), nil
		} else if err != nil {
			return out.Trailer(), err
		}
		check(body, bulk)
	}
}
