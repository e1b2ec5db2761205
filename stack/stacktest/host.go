package stacktest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	firstFreePort = 32768
	backlog       = 4096 // a dial past it is refused
)

// A host is a Stack on a Network.
type host struct {
	network   *Network
	ip        netip.Addr
	closed    bool
	listeners []*listener
	sockets   []*socket
}

// resolve returns addr as written, and with the host's own address in place of a wildcard.
func (h *host) resolve(addr string) (written, actual netip.AddrPort, err error) {
	if strings.HasPrefix(addr, ":") {
		addr = "[::]" + addr
	}
	if written, err = netip.ParseAddrPort(addr); err != nil {
		return written, actual, err
	}
	ip := written.Addr().Unmap()
	if ip.IsUnspecified() {
		ip = h.ip
	}
	return written, netip.AddrPortFrom(ip, written.Port()), nil
}

func (h *host) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s, err := h.dial(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("stacktest: dial %s: %w", addr, err)
	}
	return s, nil
}

func (h *host) dial(ctx context.Context, addr string) (*socket, error) {
	_, remote, err := h.resolve(addr)
	if err != nil {
		return nil, err
	}
	n := h.network
	defer context.AfterFunc(ctx, func() { wake(&n.changed) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.routeLocked(h.ip, remote.Addr())
	for arrival := time.Now().Add(r.delay); ; {
		switch {
		case h.closed:
			return nil, net.ErrClosed
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case r.stalled:
			n.changed.Wait()
		case !passed(arrival):
			waitUntil(&n.changed, arrival)
		default:
			return h.connectLocked(remote)
		}
	}
}

func (h *host) connectLocked(remote netip.AddrPort) (*socket, error) {
	n := h.network
	l := n.listeners[remote]
	if l == nil || len(l.waiting) >= backlog {
		return nil, syscall.ECONNREFUSED
	}
	local := h.freeAddrLocked()
	changed := sync.NewCond(&n.mu)
	near, far := h.newSocketLocked(local, remote, changed), l.host.newSocketLocked(remote, local, changed)
	near.peer, far.peer = far, near
	l.waiting = append(l.waiting, far)
	n.changed.Broadcast()
	return near, nil
}

func (h *host) newSocketLocked(local, remote netip.AddrPort, changed *sync.Cond) *socket {
	s := &socket{host: h, local: local, remote: remote, changed: changed}
	s.route = h.network.routeLocked(local.Addr(), remote.Addr())
	s.route.senders = append(s.route.senders, s)
	h.sockets = append(h.sockets, s)
	return s
}

func (h *host) freeAddrLocked() netip.AddrPort {
	n := h.network
	for {
		n.lastPort = max(n.lastPort+1, firstFreePort)
		if addr := netip.AddrPortFrom(h.ip, n.lastPort); n.listeners[addr] == nil {
			return addr
		}
	}
}

func (h *host) Listen(_ context.Context, addr string) (stack.Listener, error) {
	written, actual, err := h.resolve(addr)
	n := h.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case err != nil:
	case h.closed:
		err = net.ErrClosed
	case actual.Addr() != h.ip:
		err = syscall.EADDRNOTAVAIL
	case n.listeners[actual] != nil:
		err = syscall.EADDRINUSE
	case actual.Port() == 0:
		actual = h.freeAddrLocked()
	}
	if err != nil {
		return nil, fmt.Errorf("stacktest: listen on %s: %w", addr, err)
	}
	l := &listener{host: h, actual: actual, shown: netip.AddrPortFrom(written.Addr(), actual.Port())}
	n.listeners[actual] = l
	h.listeners = append(h.listeners, l)
	return l, nil
}

func (h *host) Close() error {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.closed = true
	for _, l := range slices.Clone(h.listeners) {
		l.closeLocked()
	}
	for _, s := range slices.Clone(h.sockets) {
		s.closeLocked()
	}
	h.network.changed.Broadcast()
	return nil
}

type listener struct {
	host          *host
	actual, shown netip.AddrPort
	waiting       []*socket
	closed        bool
}

func (l *listener) Accept() (stack.Socket, error) {
	n := l.host.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for !l.closed && len(l.waiting) == 0 {
		n.changed.Wait()
	}
	if l.closed {
		return nil, fmt.Errorf("stacktest: accept on %s: %w", l.shown, net.ErrClosed)
	}
	s := l.waiting[0]
	l.waiting = slices.Delete(l.waiting, 0, 1)
	return s, nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.shown) }

func (l *listener) Close() error {
	l.host.network.mu.Lock()
	defer l.host.network.mu.Unlock()
	l.closeLocked()
	return nil
}

func (l *listener) closeLocked() {
	if l.closed {
		return
	}
	for _, s := range l.waiting {
		s.closeLocked()
	}
	l.closed, l.waiting = true, nil
	l.host.listeners = without(l.host.listeners, l)
	delete(l.host.network.listeners, l.actual)
	l.host.network.changed.Broadcast()
}
