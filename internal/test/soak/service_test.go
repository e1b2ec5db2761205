//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/asyncmsgr/msgr/rpc"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	serviceName = "soak.Chain"
	callKey     = "call"  // metadata: the call's number
	routeKey    = "route" // trailer: the servers that answered

	// maxHold is longer than any fault can delay a cancellation, and shorter than longDeadline.
	maxHold = 45 * time.Second
)

func (k kind) method() string { return "/" + serviceName + "/" + string(k) }

func (k kind) desc() *grpc.StreamDesc {
	return &grpc.StreamDesc{StreamName: string(k), ClientStreams: k.manyRequests(), ServerStreams: k.manyReplies()}
}

func withCall(ctx context.Context, call uint64) context.Context {
	return metadata.AppendToOutgoingContext(ctx, callKey, strconv.FormatUint(call, 10))
}

// A stream is either end of one.
type stream interface {
	Context() context.Context
	SendMsg(any) error
	RecvMsg(any) error
}

// send releases bulk.
func send(s stream, body []byte, bulk stack.Buffers) error {
	defer bulk.Release()
	_ = rpc.AttachBulk(s.Context(), bulk) // it fails once the call has ended, and SendMsg says why
	return s.SendMsg(wrapperspb.Bytes(body))
}

func receive(s stream) (body []byte, bulk stack.Buffers, err error) {
	var m wrapperspb.BytesValue
	if err := s.RecvMsg(&m); err != nil {
		return nil, nil, err
	}
	return m.Value, rpc.TakeBulk(s.Context()), nil
}

// A service passes each call on to the next tier. At the back, it plays the call's script.
type service struct {
	name string
	next *rpc.Client // nil at the back
}

func (s *service) describe() *grpc.ServiceDesc {
	d := &grpc.ServiceDesc{ServiceName: serviceName, Methods: []grpc.MethodDesc{{MethodName: string(unary), Handler: s.serveUnary}}}
	for _, k := range kinds[1:] {
		desc := k.desc()
		desc.Handler = func(_ any, in grpc.ServerStream) error {
			call := s.begin(in.Context())
			if s.next == nil {
				return s.playStream(call, in)
			}
			return s.relayStream(call, k, in)
		}
		d.Streams = append(d.Streams, *desc)
	}
	return d
}

// begin records a run, and checks who the caller has proved to be.
func (s *service) begin(ctx context.Context) (call uint64) {
	call, err := strconv.ParseUint(strings.Join(metadata.ValueFromIncomingContext(ctx, callKey), ","), 10, 64)
	reportWrong(call, s.name, err)
	entry{Call: call, Ran: s.name}.write()

	p, _ := peer.FromContext(ctx)
	proved := p.AuthInfo.(rpc.AuthInfo).Peer
	caller, hasKey := strings.CutPrefix(proved.Entity, entity(""))
	if !hasKey || tierOf(caller) != tierOf(s.name)-1 || s.next != nil && proved.Identity != identity(caller) {
		reportWrong(call, s.name, fmt.Errorf("the caller proved to be %q and %q", proved.Entity, proved.Identity))
	}
	return call
}

// sign puts this server ahead of the route in the next one's trailer.
func (s *service) sign(next metadata.MD) metadata.MD {
	return metadata.MD{routeKey: append([]string{s.name}, next[routeKey]...)}
}

func (s *service) serveUnary(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	call := s.begin(ctx)
	var request, reply wrapperspb.BytesValue
	err := decode(&request)
	if err != nil {
		return nil, err
	}
	var trailer metadata.MD
	var out stack.Buffers
	if in := rpc.TakeBulk(ctx); s.next != nil {
		err = s.next.Invoke(withCall(ctx, call), unary.method(), &request, &reply, rpc.SendBulk(in), rpc.RecvBulk(&out), grpc.Trailer(&trailer))
		in.Release()
	} else {
		script := newScript(*seed, call)
		reportWrong(call, s.name, (*expectation)(&script.requests).next(request.Value, in))
		reply.Value, out = script.reply(ctx, 0)
		err = s.conclude(ctx, call, script)
	}
	defer out.Release()
	// These fail only if the call has ended. Otherwise the load would miss what they add.
	_, _ = rpc.AttachBulk(ctx, out), grpc.SetTrailer(ctx, s.sign(trailer))
	return &reply, err
}

func (s *service) relayStream(call uint64, k kind, in grpc.ServerStream) error {
	out, err := s.next.NewStream(withCall(in.Context(), call), k.desc(), k.method())
	if err != nil {
		return err
	}
	go func() { // it ends with the call, and any error of its own comes to the other direction too
		for {
			body, bulk, err := receive(in)
			if errors.Is(err, io.EOF) {
				_ = out.CloseSend()
			}
			if err != nil || send(out, body, bulk) != nil {
				return
			}
		}
	}()
	for {
		body, bulk, err := receive(out)
		if err != nil {
			if in.SetTrailer(s.sign(out.Trailer())); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err := send(in, body, bulk); err != nil {
			return err
		}
	}
}

func (s *service) playStream(call uint64, in grpc.ServerStream) error {
	ctx, script := in.Context(), newScript(*seed, call)
	want, replied := expectation(script.requests), 0
	replyUpTo := func(n int) (err error) {
		for ; err == nil && replied < min(n, len(script.replies)); replied++ {
			body, bulk := script.reply(ctx, replied)
			err = send(in, body, bulk)
		}
		return err
	}
	for {
		body, bulk, err := receive(in)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if reportWrong(call, s.name, want.next(body, bulk)); script.kind == bidiStream {
			if err := replyUpTo(replied + 1); err != nil {
				return err
			}
		}
	}
	reportWrong(call, s.name, want.end())
	if err := replyUpTo(len(script.replies)); err != nil {
		return err
	}
	in.SetTrailer(s.sign(nil))
	return s.conclude(ctx, call, script)
}

// reply does the work for a reply, and makes it.
func (s script) reply(ctx context.Context, i int) (body []byte, bulk stack.Buffers) {
	sleep(ctx, s.work)
	return s.replies[i].makeBody(), s.replies[i].makeBulk(func(n int) stack.Buffer { return rpc.AllocBulk(ctx, n) })
}

// conclude returns the status that the script asks for.
func (s *service) conclude(ctx context.Context, call uint64, script script) error {
	if script.held && sleep(ctx, maxHold) {
		reportWrong(call, s.name, errors.New("the end of the caller's context did not reach the handler"))
	}
	if script.refused {
		return status.Error(codes.FailedPrecondition, "as scripted")
	}
	return status.FromContextError(ctx.Err()).Err()
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
