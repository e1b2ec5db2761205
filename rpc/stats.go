package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// observers are the stats handlers of a Server or a Client. An event is made
// only if there are any, since that allocates.
type observers struct {
	handlers []stats.Handler
	client   bool
}

func (o *observers) any() bool { return len(o.handlers) > 0 }

// watchConn tells of a connection's beginning, and later of its end.
func (o *observers) watchConn(ctx context.Context, c *messenger.Conn, p *peer.Peer) context.Context {
	for _, h := range o.handlers {
		tagged := h.TagConn(ctx, &stats.ConnTagInfo{RemoteAddr: p.Addr, LocalAddr: p.LocalAddr})
		h.HandleConn(tagged, &stats.ConnBegin{Client: o.client})
		context.AfterFunc(c.Context(), func() { h.HandleConn(tagged, &stats.ConnEnd{Client: o.client}) })
		ctx = tagged
	}
	return ctx
}

func (o *observers) tag(ctx context.Context, method string, failFast bool) context.Context {
	for _, h := range o.handlers {
		ctx = h.TagRPC(ctx, &stats.RPCTagInfo{FullMethodName: method, FailFast: failFast})
	}
	return ctx
}

func (o *observers) tell(ctx context.Context, event stats.RPCStats) {
	for _, h := range o.handlers {
		h.HandleRPC(ctx, event)
	}
}

// sizes are those of a message with its bulk.
type sizes struct{ plain, compressed int }

func sizesOf(p *payload.Payload, plainMessage int) sizes {
	return sizes{plainMessage + p.Bulk.Len(), p.Len()}
}

func (o *observers) sent(ctx context.Context, message any, s sizes) {
	if o.any() {
		o.tell(ctx, &stats.OutPayload{
			Client: o.client, Payload: message, Length: s.plain, CompressedLength: s.compressed, WireLength: s.compressed, SentTime: time.Now(),
		})
	}
}

func (o *observers) received(ctx context.Context, message any, s sizes) {
	if o.any() {
		o.tell(ctx, &stats.InPayload{
			Client: o.client, Payload: message, Length: s.plain, CompressedLength: s.compressed, WireLength: s.compressed, RecvTime: time.Now(),
		})
	}
}
