package fake

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A callListener is a port of the fabric's rdma_cm, whatever the address.
type callListener struct {
	fabric *fabric
	addr   netip.AddrPort
	calls  chan *call
	closed chan struct{}
}

// Listen implements [verbs.Manager].
func (h *Host) Listen(addr netip.AddrPort) (verbs.CallListener, error) {
	f := h.fabric
	defer f.lock().Unlock()
	if addr.Port() == 0 {
		f.serial++
		addr = netip.AddrPortFrom(addr.Addr(), uint16(f.serial%30000+1)) // below those that TCP gives out
	}
	if f.listeners[addr.Port()] != nil {
		return nil, fmt.Errorf("fake: listen on %s: %w", addr, syscall.EADDRINUSE)
	}
	l := &callListener{fabric: f, addr: addr, calls: make(chan *call), closed: make(chan struct{})}
	f.listeners[addr.Port()] = l
	f.stats.Calls++
	return l, nil
}

func (l *callListener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *callListener) Accept() (verbs.Call, error) {
	select {
	case c := <-l.calls:
		defer l.fabric.lock().Unlock()
		l.fabric.stats.Calls++
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *callListener) Close() error {
	defer l.fabric.lock().Unlock()
	if l.fabric.listeners[l.addr.Port()] == l {
		delete(l.fabric.listeners, l.addr.Port())
		l.fabric.stats.Calls--
		close(l.closed)
	}
	return nil
}

// A call's pipe carries one byte, which is the answer.
type call struct {
	net.Conn
	fabric        *fabric
	local, remote netip.AddrPort
	far           net.Conn // the pipe's other end, until the call is made
	closed        bool     // guarded by fabric.mu

	// Of a call that came in.
	caller *queuePair
	link   verbs.Link
	token  verbs.Token
}

// Resolve implements [verbs.Manager].
func (h *Host) Resolve(_ context.Context, local netip.Addr, remote netip.AddrPort) (verbs.Call, error) {
	f := h.fabric
	defer f.lock().Unlock()
	if err := h.faults.call(Resolve); err != nil {
		return nil, err
	}
	f.serial++
	f.stats.Calls++
	near, far := net.Pipe()
	return &call{Conn: near, far: far, fabric: f, local: netip.AddrPortFrom(local, uint16(f.serial)), remote: remote}, nil
}

func (c *call) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *call) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }
func (c *call) Token() verbs.Token   { return c.token }

func (c *call) Close() error {
	defer c.fabric.lock().Unlock()
	if !c.closed {
		c.closed = true
		c.fabric.stats.Calls--
	}
	return c.Conn.Close()
}

func (c *call) Join(ctx context.Context, qp verbs.QueuePair, link verbs.Link, token verbs.Token) error {
	q, f := qp.(*queuePair), c.fabric
	defer context.AfterFunc(ctx, func() { c.Conn.Close() })()
	if c.caller != nil {
		f.mu.Lock()
		q.joinLocked(c.caller, link)
		c.caller.joinLocked(q, c.link)
		f.mu.Unlock()
		_, err := c.Write([]byte{1})
		return err
	}
	f.mu.Lock()
	l := f.listeners[c.remote.Port()]
	f.mu.Unlock()
	if l == nil {
		return fmt.Errorf("fake: call %s: %w", c.remote, syscall.ECONNREFUSED)
	}
	select {
	case l.calls <- &call{Conn: c.far, fabric: f, local: c.remote, remote: c.local, caller: q, link: link, token: token}:
	case <-l.closed:
		return fmt.Errorf("fake: call %s: %w", c.remote, syscall.ECONNREFUSED)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if _, err := c.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("fake: call %s: %w", c.remote, syscall.ECONNREFUSED)
	}
	return nil
}

// joinLocked connects q as rdma_cm does, which finds the route for itself.
func (q *queuePair) joinLocked(peer *queuePair, link verbs.Link) {
	link.Route, _ = verbs.Agree(q.endpoint, peer.endpoint) // a bad one shows at the first request
	link.MTU = min(q.endpoint.MTU, peer.endpoint.MTU)
	q.remote, q.link, q.connected = peer.endpoint, link, true
}
