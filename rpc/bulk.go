package rpc

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
	"github.com/asyncmsgr/msgr/stack"
)

// SendBulk returns a call option that sends data along with the request, or with the first
// message of a stream. The data is not marshalled or compressed. The server gets it from
// [TakeBulk].
//
// The caller still owns data, and must release it. Borrowed memory may be reused once that
// message is sent, but a counted Buffer must not be written to again. On a
// grpc.ClientConn, the option makes the call fail.
func SendBulk(data stack.Buffers) grpc.CallOption { return sendBulkOption{failOnGRPC(), data} }

// RecvBulk returns a call option that stores in *data the bulk data sent with the reply,
// or nil if there is none. The caller must release it. The option fails a call that has a
// stream of replies; use [TakeBulk] there.
func RecvBulk(data *stack.Buffers) grpc.CallOption { return recvBulkOption{failOnGRPC(), data} }

type sendBulkOption struct {
	grpc.CallOption
	data stack.Buffers
}

type recvBulkOption struct {
	grpc.CallOption
	data *stack.Buffers
}

// failOnGRPC returns the option that a grpc.ClientConn sees in place of ours. It fails the
// call, since gRPC would otherwise drop the bulk silently. Credentials are the only option
// that can return an error of its own.
func failOnGRPC() grpc.CallOption { return grpc.PerRPCCredentials(noBulk{}) }

type noBulk struct{}

func (noBulk) RequireTransportSecurity() bool { return false }

func (noBulk) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, status.Error(codes.Internal, "rpc: gRPC cannot carry bulk; call through an rpc.Client")
}

// AttachBulk sends data along with the next message of a call. ctx must be a handler's
// context or a stream's Context, or derive from one. AttachBulk fails if it is not, if the
// call has ended, or if the call is served by gRPC itself.
//
// The caller still owns data, and must release it. Borrowed memory must not change until
// the message is sent, which for a unary handler is after it returns. A counted Buffer
// must not be written to again.
func AttachBulk(ctx context.Context, data stack.Buffers) error {
	b := bulkOf(ctx)
	if b == nil {
		return errors.New("rpc: AttachBulk needs the context of a handler or a stream of package rpc")
	}
	if !b.attach(data) {
		return errors.New("rpc: AttachBulk on a call that has ended")
	}
	return nil
}

// TakeBulk returns the bulk data that came with the message last received, or nil. ctx is
// a handler's context or a stream's Context. The caller must release the result. Data that
// is not taken is dropped at the next Recv, or when the handler returns.
func TakeBulk(ctx context.Context) stack.Buffers {
	if b := bulkOf(ctx); b != nil {
		return b.take(&b.received)
	}
	return nil
}

// AllocBulk returns a buffer of n bytes for [AttachBulk], which the caller must release.
// If ctx belongs to a call of this package, the buffer comes from [messenger.Conn.Alloc],
// and can be sent on that call's connection without a copy. Otherwise it is ordinary heap
// memory.
func AllocBulk(ctx context.Context, n int) stack.Buffer {
	if b := bulkOf(ctx); b != nil {
		return b.conn.Alloc(n)
	}
	return stack.Borrow(make([]byte, n))
}

// A bulkContext is the context of a call, and holds its bulk between the application and the wire.
type bulkContext struct {
	context.Context
	conn *messenger.Conn

	mu                 sync.Mutex
	received, attached stack.Buffers
	ended              bool
}

type bulkKey struct{}

func bulkOf(ctx context.Context) *bulkContext {
	b, _ := ctx.Value(bulkKey{}).(*bulkContext)
	return b
}

func (b *bulkContext) Value(key any) any {
	if key == (bulkKey{}) {
		return b
	}
	return b.Context.Value(key)
}

func (b *bulkContext) attach(data stack.Buffers) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		b.attached = share(b.attached, data)
	}
	return !b.ended
}

// share appends data to dst, with a reference to each counted piece.
func share(dst, data stack.Buffers) stack.Buffers {
	for _, piece := range data {
		if piece.Owner() != nil {
			piece = piece.Retain()
		}
		dst = append(dst, piece)
	}
	return dst
}

func (b *bulkContext) take(slot *stack.Buffers) (data stack.Buffers) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, *slot = *slot, nil
	return data
}

// takeAttached, dropReceived and end take a nil b as one with no bulk.
func (b *bulkContext) takeAttached() stack.Buffers {
	if b == nil {
		return nil
	}
	return b.take(&b.attached)
}

func (b *bulkContext) dropReceived() {
	if b != nil {
		b.take(&b.received).Release()
	}
}

// setReceived takes ownership of data. dropReceived must come first.
func (b *bulkContext) setReceived(data stack.Buffers) {
	if len(data) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.received = data; b.ended {
		b.detachLocked()
	}
}

// end releases everything that b holds. A stream can end between a Recv and its TakeBulk,
// so received data is kept as a heap copy.
func (b *bulkContext) end() {
	if b == nil {
		return
	}
	b.mu.Lock()
	attached := b.attached
	b.attached, b.ended = nil, true
	b.detachLocked()
	b.mu.Unlock()
	attached.Release()
}

func (b *bulkContext) detachLocked() {
	if len(b.received) > 0 {
		p := payload.Payload{Bulk: b.received}
		p.Detach()
		b.received = p.Bulk
	}
}
