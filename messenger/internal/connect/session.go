package connect

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// No checksum covers a banner, so this fails only the socket.
var errOtherFeatures = errors.New("the peer's banner differs from that with which the session began; it may have been damaged")

// A Session is what the handshakes know of a Conn. Connector.mu guards it.
type Session struct {
	connector *Connector
	endpoint  Endpoint
	peer      Peer
	terms     msgr2.Terms // ours
	state     session.State
	entity    string // who may resume the session; the first to do so, if we dialled

	lossless, shared bool
	windows          bool
	keyed            bool // a socket has used cephx, so all later ones must

	// Of the latest socket.
	remote       net.Addr
	run          uint64 // identifies the peer's process; 0 if it does not say
	afterAccepts uint64 // Connector.accepts when it was attached

	stopRedial context.CancelFunc // nil unless we are dialling
	redialing  atomic.Bool        // the same, for readers without the lock
	attempts   int                // since a socket last carried anything
	carried    int
	absence    *list.Element // in index.absent, or nil
}

// Redialing reports whether we are dialling for the Session. It takes no lock.
func (s *Session) Redialing() bool { return s.redialing.Load() }

// Sync must be called after the Conn's Status changes. The Conn's lock must not be held.
func (s *Session) Sync() {
	s.connector.mu.Lock()
	defer s.connector.mu.Unlock()
	s.syncLocked()
}

func (s *Session) syncLocked() Status {
	if s.endpoint == nil { // it was never opened
		return Status{Ended: true}
	}
	status, x := s.endpoint.Status(), &s.connector.index
	if status.Carried != s.carried {
		s.carried, s.attempts = status.Carried, 0
	}
	x.noteAbsence(s, !status.Ended && !status.Linked)
	if status.Ended {
		s.stopRedialLocked()
		x.forget(s)
	} else if !status.Linked {
		s.redialIfDueLocked(status.HasOutput)
	}
	return status
}

// openLocked makes the Conn, and enters the Session in the index.
func (s *Session) openLocked(plan *Plan, o *Opening) (err error) {
	s.peer, s.terms, s.entity = o.Peer, plan.Terms, o.Peer.Entity
	s.lossless, s.windows = o.Lossless, o.Shaken.Windows
	s.noteSocketLocked(&o.Attachment)
	o.Session = s
	if s.endpoint, err = plan.Open(o); err == nil {
		s.connector.index.enter(s)
	}
	return err
}

// attachLocked gives the Conn a socket in place of the last.
func (s *Session) attachLocked(a *Attachment) error {
	if !s.endpoint.Attach(a) {
		return errNoNews
	}
	s.noteSocketLocked(a)
	s.stopRedialLocked()
	s.connector.index.noteAbsence(s, false)
	return nil
}

func (s *Session) noteSocketLocked(a *Attachment) {
	s.keyed, s.remote, s.afterAccepts = a.Shaken.Method == handshake.MethodCephx, a.Socket.RemoteAddr(), s.connector.accepts
	s.run = a.Shaken.PeerRun
}

func (s *Session) resetLocked(why string) {
	s.endpoint.Reset(why)
	s.syncLocked()
}

// checkDialerLocked says whether this dialer may resume or replace s.
func (s *Session) checkDialerLocked(shaken *handshake.Result) error {
	if shaken.Identity != s.peer.Identity {
		return s.notTheirs(shaken.Identity, s.peer.Identity)
	}
	entity := shaken.Entity
	allowed := entity == s.entity
	if s.entity == "" && s.peer.Dialed {
		// We dialled, and a listener proves no name. But if it held our key, its claimed
		// type and number can be trusted.
		allowed = !s.keyed || s.peer.couldBe(entity)
	}
	if !allowed {
		return s.notTheirs(entity, cmp.Or(s.entity, s.peer.String()))
	}
	return nil
}

func (s *Session) notTheirs(asker, owner string) error {
	err := fmt.Errorf("%w: %q asked for that of %q", ErrNotTheirSession, asker, owner)
	if s.shared {
		return fmt.Errorf("%w at %v; %s", err, s.state.Remote.AddrPort, giveEachAnAddress)
	}
	return err
}

// couldBe reports whether a listener of that name would give p's Type and Number.
func (p Peer) couldBe(entity string) bool {
	entityType, id, _ := strings.Cut(entity, ".")
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil {
		number = -1
	}
	return entityType == p.Type && (number == p.Number || entity == "mon.") // monitors share one key
}

// checkListenerLocked keeps a redial from replaying to whoever now answers at
// the address: one with another certificate, or with no key.
func (s *Session) checkListenerLocked(shaken *handshake.Result) error {
	if shaken.Identity != s.peer.Identity {
		return fmt.Errorf("%w: it began with %q, and now %q answers there", ErrNotTheirSession, s.peer.Identity, shaken.Identity)
	}
	if s.keyed && shaken.Method != handshake.MethodCephx {
		return &handshake.Error{Kind: handshake.MethodRefused, Err: errors.New("the session began with cephx, which the listener now refuses; it may be an impostor")}
	}
	return nil
}
