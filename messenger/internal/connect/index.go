package connect

import (
	"container/list"
	"net/netip"

	"github.com/asyncmsgr/msgr/internal/denc"
)

// An index finds the session that a new socket belongs to. It goes by what
// peers say of themselves, never by where a socket comes from, so a proxy or
// NAT in between changes nothing.
type index struct {
	resumable map[sessionKey]*Session
	shared    map[netip.AddrPort]*Session // between two listeners, by the address of the other
	claims    map[netip.AddrPort]*claim
	absent    list.List // of accepted *Session with no socket, the longest without first
}

type sessionKey struct {
	peer         denc.Addr
	clientCookie uint64
}

// A claim is a dial for a shared session that has sent CLIENT_IDENT, and may
// yet lose to that peer's own dial.
type claim struct {
	local, remote denc.Addr
	cookie        uint64
	settled       chan struct{} // closed when the claim leaves the index
}

func newIndex() index {
	return index{
		resumable: make(map[sessionKey]*Session),
		shared:    make(map[netip.AddrPort]*Session),
		claims:    make(map[netip.AddrPort]*claim),
	}
}

func (s *Session) key() sessionKey { return sessionKey{s.state.Remote, s.state.ClientCookie} }

// listens reports whether a is an address that can be dialled.
func listens(a denc.Addr) bool { return a.AddrPort.IsValid() && a.AddrPort.Port() != 0 }

func (x *index) enter(s *Session) {
	if s.lossless && (!s.peer.Dialed || s.shared) {
		x.resumable[s.key()] = s
	}
	if !s.shared {
		return
	}
	// A claim from another of our addresses is for a session of its own.
	addr := s.state.Remote.AddrPort
	if pending := x.claims[addr]; pending != nil && pending.local.AddrPort != s.state.Local.AddrPort {
		return
	} else if pending != nil {
		x.settle(pending)
	}
	if x.sharedWith(addr) == nil {
		x.shared[addr] = s
	}
}

func (x *index) forget(s *Session) {
	if x.resumable[s.key()] == s {
		delete(x.resumable, s.key())
	}
	if addr := s.state.Remote.AddrPort; x.shared[addr] == s {
		delete(x.shared, addr)
	}
}

func (x *index) settle(pending *claim) {
	if addr := pending.remote.AddrPort; x.claims[addr] == pending {
		delete(x.claims, addr)
		close(pending.settled)
	}
}

// live returns s, unless that is nil or has ended.
func live(s *Session) *Session {
	if s == nil || s.syncLocked().Ended {
		return nil
	}
	return s
}

func (x *index) find(key sessionKey) *Session { return live(x.resumable[key]) }

func (x *index) sharedWith(addr netip.AddrPort) *Session { return live(x.shared[addr]) }

// between returns the shared session of two listeners. Both ends must agree on whether one
// exists, or one end would mistake a second session for a restart. So it uses only the
// addresses in IDENT, which both see.
func (x *index) between(local, remote denc.Addr) *Session {
	if s := x.sharedWith(remote.AddrPort); s != nil && s.state.Local.AddrPort == local.AddrPort {
		return s
	}
	return nil
}

// noteAbsence records whether s waits for its peer to return.
func (x *index) noteAbsence(s *Session, absent bool) {
	switch {
	case s.peer.Dialed || absent == (s.absence != nil):
	case absent:
		s.absence = x.absent.PushBack(s)
	default:
		x.absent.Remove(s.absence)
		s.absence = nil
	}
}

// evict ends the session that has been without a socket longest. Otherwise peers that are
// gone could fill every slot at no cost to themselves.
func (x *index) evict() (done bool) {
	oldest := x.absent.Front()
	if oldest == nil {
		return false
	}
	s := oldest.Value.(*Session)
	done = s.endpoint.Evict()
	s.syncLocked()
	return done
}
