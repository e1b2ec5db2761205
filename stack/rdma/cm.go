package rdma

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/asyncmsgr/msgr/internal/dialfrom"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// rdma_cm is used in two ways. The native dialect still does its handshake over TCP;
// the listener's Hello then names an rdma_cm port and a token, and the dialer connects
// there. The ceph dialect uses rdma_cm alone, with no TCP connection or handshake, and
// learns of the peer's death from rdma_cm. A "call" is one rdma_cm connection.

var errNoAddress = errors.New("rdma_cm needs an IP address on the port; give its interface one, or set ms_async_rdma_cm=false")

func (st *Stack) manager(provider string) (verbs.Manager, bool) {
	m, ok := st.provider(provider).verbs.(verbs.Manager)
	return m, ok
}

// prepareCall takes the place of the queue pair's Connect when rdma_cm is used. The
// listener opens a fresh port for this one call, and the dialer notes its address.
func (s *socket) prepareCall(peer wire.Hello, dialer bool) (err error) {
	m, ok := s.device.stack.manager(s.device.key.provider)
	switch {
	case !ok:
		return errors.New("the peer asks for rdma_cm, which this provider lacks")
	case !s.path.Addr.IsValid():
		return errNoAddress
	case dialer:
		s.callback = peer.Callback
		return nil
	}
	if s.awaited, err = m.Listen(netip.AddrPortFrom(s.path.Addr, 0)); err != nil {
		return err
	}
	s.callback.Addr = addrPortOf(s.awaited.Addr())
	rand.Read(s.callback.Token[:])
	return nil
}

// makeCall connects to the rdma_cm port that the listener named.
func (s *socket) makeCall(ctx context.Context) (err error) {
	m, _ := s.device.stack.manager(s.device.key.provider)
	if s.call, err = m.Resolve(ctx, s.path.Addr, s.callback.Addr); err == nil {
		err = s.call.Join(ctx, s.qp, s.link(true), s.callback.Token)
	}
	return s.deadPath(err)
}

// Answer implements [setup.End].
func (s *socket) Answer(ctx context.Context) error {
	if s.awaited == nil {
		return nil
	}
	defer s.awaited.Close()
	defer context.AfterFunc(ctx, func() { s.awaited.Close() })()
	for s.call == nil {
		call, err := s.awaited.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return s.deadPath(fmt.Errorf("no call of rdma_cm came: %w", context.Cause(ctx)))
		case err != nil:
			return err
		case call.Token() != s.callback.Token:
			call.Close()
		default:
			s.call = call
		}
	}
	return s.deadPath(s.call.Join(ctx, s.qp, s.link(false), verbs.Token{}))
}

// hangUp closes what the socket has open in rdma_cm. It must precede the queue pair's Close.
func (s *socket) hangUp() {
	if s.awaited != nil {
		s.awaited.Close()
	}
	if s.call != nil {
		s.call.Close()
	}
}

// cephManager returns the rdma_cm manager, and whether the ceph dialect uses it from
// the given local address.
func (st *Stack) cephManager(local netip.Addr) (_ verbs.Manager, _ verbs.Path, ok bool) {
	p := st.providers[0]
	m, ok := st.manager(p.name)
	if !ok || !st.options.CM && st.options.Dialect != DialectCeph {
		return nil, verbs.Path{}, false
	}
	path, _ := p.verbs.Choose(local) // a connection reports the error, with or without rdma_cm
	return m, path, st.options.CM || path.Transports == verbs.IWARP
}

// callCeph dials the ceph dialect through rdma_cm. It returns nil, nil if the TCP
// handshake should be used instead.
func (st *Stack) callCeph(ctx context.Context, addr string) (stack.Socket, error) {
	if _, ok := st.manager(st.providers[0].name); !ok || st.options.Dialect != DialectCeph {
		return nil, nil
	}
	local, remote, err := routeTo(ctx, st.options.LocalAddr, addr)
	m, path, ok := st.cephManager(local)
	if err != nil || !ok { // a dial over TCP explains that error better
		return nil, nil
	}
	if path.Addr.IsValid() {
		local = path.Addr
	}
	ctx, cancel := st.setup.Patiently(ctx)
	defer cancel()
	call, err := m.Resolve(ctx, local, remote)
	if err != nil {
		return nil, err
	}
	s, err := st.joinCeph(ctx, call, true)
	if err != nil {
		return nil, fmt.Errorf("%w; the listener needs ms_async_rdma_cm=true, and Ceph also ms_async_rdma_type=iwarp", err)
	}
	return s, nil
}

// routeTo returns the addresses that a TCP dial would use. It connects a UDP socket,
// which sends nothing.
func routeTo(ctx context.Context, from netip.Addr, addr string) (local netip.Addr, remote netip.AddrPort, _ error) {
	var dialer net.Dialer
	if from = dialfrom.Or(ctx, from); from.IsValid() {
		dialer.LocalAddr = net.UDPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	c, err := dialer.DialContext(ctx, "udp", addr)
	if err != nil {
		return local, remote, err
	}
	defer c.Close()
	return addrOf(c.LocalAddr()), addrPortOf(c.RemoteAddr()), nil
}

// joinCeph returns an open socket on call, or else closes call.
func (st *Stack) joinCeph(ctx context.Context, call verbs.Call, dialer bool) (stack.Socket, error) {
	s, err := st.newSocket(call, st.providers[0].name, 0)
	if err != nil {
		call.Close()
		return nil, err
	}
	s.call = call
	if err = s.postReceives(wire.Hello{}); err == nil {
		err = call.Join(ctx, s.qp, s.link(dialer), verbs.Token{})
	}
	if err == nil {
		err = s.qp.Established(ctx)
	}
	if err == nil {
		err = s.Open(nil)
	}
	if err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}
