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

// SendBulk sends data beside a call's request, or beside the first message of
// its stream. Bulk is not marshalled or compressed. The caller keeps its
// references, and may reuse borrowed memory once that message is sent.
func SendBulk(data stack.Buffers) grpc.CallOption { return sendBulkOption{failOnGRPC(), data} }

// RecvBulk stores in *data the bulk that comes beside a call's one reply. The
// caller releases it. For a stream of replies, use [TakeBulk].
func RecvBulk(data *stack.Buffers) grpc.CallOption { return recvBulkOption{failOnGRPC(), data} }

type sendBulkOption struct {
	grpc.CallOption
	data stack.Buffers
}

type recvBulkOption struct {
	grpc.CallOption
	data *stack.Buffers
}

// failOnGRPC returns what a grpc.ClientConn sees of these options, since it must
// not drop bulk in silence. Credentials are the one option that can give an error of its own.
func failOnGRPC() grpc.CallOption { return grpc.PerRPCCredentials(noBulk{}) }

type noBulk struct{}

func (noBulk) RequireTransportSecurity() bool { return false }

func (noBulk) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, status.Error(codes.Internal, "rpc: gRPC cannot carry bulk; call through an rpc.Client")
}

// AttachBulk sends data beside the next message of a call. ctx is a handler's,
// or a stream's Context. The caller keeps its references. Borrowed memory must
// not change until that message is sent, which for a unary handler is after its return.
//
// It fails if the call has ended, or is carried by gRPC itself.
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

// TakeBulk returns the bulk that came beside the message last received, or nil.
// ctx is a handler's, or a stream's Context. The caller releases the result.
// Bulk that is not taken is dropped at the next Recv, or when the handler returns.
func TakeBulk(ctx context.Context) stack.Buffers {
	if b := bulkOf(ctx); b != nil {
		return b.take(&b.received)
	}
	return nil
}

// AllocBulk returns n bytes that the call's connection can send with no copy, as
// [messenger.Conn.Alloc] does. With any other context, they are on the heap.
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

// setReceived takes over data. It follows dropReceived.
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

// end leaves b nothing that must be released. A stream can end between a Recv
// and its TakeBulk, so what was received stays, as a copy.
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
