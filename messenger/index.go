package messenger

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// A sessionIndex finds the session that a new socket belongs to. It goes by
// what peers say of themselves, never by where a socket comes from, so a proxy
// or NAT in between changes nothing. Messenger.mu guards it.
type sessionIndex struct {
	resumable map[sessionKey]*Conn
	shared    map[netip.AddrPort]*Conn // LosslessPeers, by the address they listen on
	claims    map[netip.AddrPort]*claim
}

type sessionKey struct {
	peer         denc.Addr
	clientCookie uint64
}

// A claim is a Dial to a LosslessPeer that has sent CLIENT_IDENT, and may yet
// lose to that peer's own dial.
type claim struct {
	local, remote denc.Addr
	cookie        uint64
	settled       chan struct{} // closed when the claim leaves the index
}

func newSessionIndex() sessionIndex {
	return sessionIndex{
		resumable: make(map[sessionKey]*Conn),
		shared:    make(map[netip.AddrPort]*Conn),
		claims:    make(map[netip.AddrPort]*claim),
	}
}

func (c *Conn) key() sessionKey { return sessionKey{c.state.Remote, c.state.ClientCookie} }

// listens reports whether a is an address that can be dialled.
func listens(a denc.Addr) bool { return a.AddrPort.IsValid() && a.AddrPort.Port() != 0 }

// isShared reports whether c is a session between two listeners.
func (c *Conn) isShared() bool {
	return c.lossless && c.policy.Delivery == LosslessPeer && listens(c.state.Remote)
}

var errTooManyConns = errors.New("too many connections")

// adoptLocked enters a new Conn, whose lock the caller holds until it has a link.
func (m *Messenger) adoptLocked(c *Conn) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.closing:
		return errMessengerClosed
	case !c.peer.Dialed && len(m.conns) >= m.options.MaxConns:
		return fmt.Errorf("%w: Options.MaxConns is %d", errTooManyConns, m.options.MaxConns)
	}
	m.conns[c] = struct{}{}
	m.counters.createdConns.Inc()
	m.counters.activeConns.Add(1)
	if c.lossless && (!c.peer.Dialed || c.isShared()) {
		m.index.resumable[c.key()] = c
	}
	if !c.isShared() {
		return nil
	}
	// A claim from another of our addresses is for a session of its own.
	addr := c.state.Remote.AddrPort
	if pending := m.index.claims[addr]; pending != nil && pending.local.AddrPort != c.state.Local.AddrPort {
		return nil
	} else if pending != nil {
		m.index.settle(pending)
	}
	if m.index.shared[addr] == nil {
		m.index.shared[addr] = c
	}
	return nil
}

func (x *sessionIndex) settle(pending *claim) {
	if addr := pending.remote.AddrPort; x.claims[addr] == pending {
		delete(x.claims, addr)
		close(pending.settled)
	}
}

// forgetSession is called with c's lock held.
func (m *Messenger) forgetSession(c *Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.index.resumable[c.key()] == c {
		delete(m.index.resumable, c.key())
	}
	if addr := c.state.Remote.AddrPort; m.index.shared[addr] == c {
		delete(m.index.shared, addr)
	}
}

// lookup returns the session with this key, and what we have with the listener at its address.
func (m *Messenger) lookup(key sessionKey) (exact, shared *Conn, pending *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.index.resumable[key], m.index.shared[key.peer.AddrPort], m.index.claims[key.peer.AddrPort]
}
