package messenger

import (
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// A sessionIndex finds the session that a new socket belongs to. It goes by
// what peers say of themselves, never by where a socket comes from, so a proxy
// or NAT in between changes nothing. Messenger.mu guards it.
type sessionIndex struct {
	resumable map[sessionKey]*Conn
	shared    map[netip.AddrPort]*Conn // LosslessPeers, by the address they listen on
	claims    map[netip.AddrPort]*claim
	absent    list.List // of accepted *Conn with no socket, the longest without first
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

// leastAbsence is how long a session is safe from makeRoom after it lost its socket.
const leastAbsence = 5 * time.Second

// noteAbsenceLocked records whether c waits for its peer to return.
func (c *Conn) noteAbsenceLocked(absent bool) {
	if c.peer.Dialed || absent == (c.redialing.place != nil) {
		return
	}
	m := c.m
	m.mu.Lock()
	defer m.mu.Unlock()
	if absent {
		c.redialing.place = m.index.absent.PushBack(c)
	} else {
		m.index.absent.Remove(c.redialing.place)
		c.redialing.place = nil
	}
}

// makeRoom ends the session that has been without a socket longest, if the
// Messenger is full. A peer that has gone pays nothing to hold its place.
func (m *Messenger) makeRoom() (made bool) {
	var c *Conn
	m.mu.Lock()
	if oldest := m.index.absent.Front(); oldest != nil && !m.closing && len(m.conns) >= m.options.MaxConns {
		c = oldest.Value.(*Conn)
	}
	m.mu.Unlock()
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	lasted := m.now() - c.redialing.since
	if c.redialing.place == nil || lasted < leastAbsence {
		return false
	}
	m.counters.expired.Inc()
	c.endLocked(fmt.Errorf("%w: no socket for %v, and a new peer needed its place (Options.MaxConns is %d)",
		ErrSessionExpired, tenths(lasted), m.options.MaxConns))
	return true
}

// adoptLocked enters a new Conn, whose lock the caller holds until it has a link.
// If it replaces one, that may still be counted, for its last events.
func (m *Messenger) adoptLocked(c *Conn, replaces bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	others := len(m.conns)
	if replaces {
		others--
	}
	switch {
	case m.closing:
		return errMessengerClosed
	case !c.peer.Dialed && others >= m.options.MaxConns:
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
