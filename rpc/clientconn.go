package rpc

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// A clientConn is a Client's end of one Conn, and a [balance.Conn].
type clientConn struct {
	client *Client
	conn   *messenger.Conn
	peer   *peer.Peer
	limit  int // the server's MaxRecvMsgSize

	lastCall atomic.Uint64
	users    atomic.Int64 // oneUser for each call that has acquired it, plus retiredBit
	retired  chan struct{}

	mu      sync.Mutex
	streams map[uint64]*clientStream // until their status comes, or they are given up
}

const (
	retiredBit = 1
	oneUser    = 2
)

// dial connects to addr, and makes sure that a Server is there.
func (c *Client) dial(ctx context.Context, addr string) (*clientConn, error) {
	conn, err := c.messenger.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	cc := &clientConn{client: c, conn: conn, peer: newPeer(conn, nil, c.level), retired: make(chan struct{}), streams: map[uint64]*clientStream{}}
	c.conns.Store(conn, cc)
	if err := cc.greet(ctx); err != nil {
		conn.Close()
		c.conns.Delete(conn)
		return nil, fmt.Errorf("greet %s: %w", addr, err)
	}
	c.observers.watchConn(context.Background(), conn, cc.peer)
	return cc, nil
}

func (cc *clientConn) greet(ctx context.Context) error {
	const advice = "it is a messenger but no rpc server; both ends must use package rpc"
	ctx, cancel := context.WithTimeout(ctx, cc.client.helloTimeout)
	defer cancel()
	reply, err := cc.client.wire.call(ctx, cc.conn, &frame{Envelope: envelope.Envelope{Flags: envelope.Hello}})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer in %v, so perhaps %s", cc.client.helloTimeout, advice)
	} else if err != nil {
		return err
	}
	defer reply.Release()
	var e envelope.Envelope
	if _, err := parse(reply, &e); err != nil || !e.Flags.Has(envelope.Welcome) {
		return fmt.Errorf("by its answer, %s", advice)
	}
	if cc.limit = e.Limit; e.Flags.Has(envelope.GoAway) {
		return messenger.ErrDraining
	}
	return nil
}

func (cc *clientConn) Acquire() bool {
	if cc.users.Add(oneUser)&retiredBit != 0 {
		cc.release()
		return false
	}
	return true
}

// release undoes Acquire. The last call on a retired connection closes it, which tells a
// draining server that no more calls will come.
func (cc *clientConn) release() {
	if cc.users.Add(-oneUser) == retiredBit {
		cc.conn.Close()
	}
}

func (cc *clientConn) Retire() {
	cc.users.Add(oneUser)
	if cc.users.Or(retiredBit)&retiredBit == 0 {
		close(cc.retired)
	}
	cc.release()
}

func (cc *clientConn) Retired() <-chan struct{} { return cc.retired }

// fit returns p, or only its size if it is over the server's limit. The server then fails
// the call as it would have anyway, and the bytes are never sent.
func (cc *clientConn) fit(p payload.Payload) payload.Payload {
	if size := p.Len(); size > cc.limit {
		return payload.Payload{Oversize: size}
	}
	return p
}

// abandon tells the server that a call is cancelled, and then releases cc. low says that
// the request went at low priority, so the cancellation may overtake it. The server
// remembers only a few early cancellations, so a second one follows at low priority,
// behind the request.
func (cc *clientConn) abandon(ctx context.Context, id uint64, why error, low bool) {
	f := frame{Envelope: envelope.Envelope{Call: id, Flags: envelope.Cancel, Code: status.Code(why)}}
	go func() { // the sends may wait, until the Conn ends; and they fail only with it
		defer cc.release()
		ctx := context.WithoutCancel(ctx)
		_ = cc.client.wire.send(ctx, cc.conn, &f)
		if f.low = low; low {
			_ = cc.client.wire.send(ctx, cc.conn, &f)
		}
	}()
}

func (cc *clientConn) add(s *clientStream) {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	cc.streams[s.id] = s
}

func (cc *clientConn) find(id uint64) *clientStream {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	return cc.streams[id]
}

// remove reports whether s was still registered. If so, the caller must release cc.
func (cc *clientConn) remove(s *clientStream) bool {
	cc.mu.Lock()
	defer cc.mu.Unlock()
	_, open := cc.streams[s.id]
	delete(cc.streams, s.id)
	return open
}

// handle is the Messenger's Handler. It queues messages for their streams, and never blocks.
func (c *Client) handle(_ context.Context, conn *messenger.Conn, m *messenger.Message) {
	known, ok := c.conns.Load(conn)
	if !ok {
		return
	}
	cc := known.(*clientConn)
	var e envelope.Envelope
	_, err := parse(m, &e)
	if err == nil && e.Flags.Has(envelope.GoAway) {
		cc.Retire()
	}
	s := cc.find(e.Call)
	if s == nil {
		return
	}
	if err == nil {
		err = s.handle(m, &e)
	}
	if err != nil {
		s.fail(err)
	}
}

func (c *Client) connEnded(conn *messenger.Conn) {
	known, ok := c.conns.LoadAndDelete(conn)
	if !ok {
		return
	}
	cc := known.(*clientConn)
	cc.Retire()
	cc.mu.Lock()
	streams := cc.streams
	cc.streams = map[uint64]*clientStream{}
	cc.mu.Unlock()
	why := status.Errorf(codes.Unavailable, "rpc: the connection to %s has ended: %v", conn.Peer().Addr, conn.Err())
	if c.life.Err() != nil {
		why = errClientClosed
	}
	for _, s := range streams {
		s.conclude(why)
		cc.release()
	}
}
