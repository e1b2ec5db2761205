package messenger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// mostRounds bounds the requests and answers on one socket before a session has it.
const mostRounds = 8

var errNotTheirSession = errors.New("the session belongs to another entity")

// An incoming socket has authenticated, and asks for a session.
type incoming struct {
	m *Messenger
	*pendingSocket
	shaken *handshake.Result
}

// accept returns nil if a Conn has taken the socket.
func (m *Messenger) accept(p *pendingSocket) error {
	if err := p.socket.SetDeadline(time.Now().Add(m.options.HandshakeTimeout)); err != nil {
		return err
	}
	shaken, err := m.handshaker.Accept(p.socket)
	if isHealthCheck(err) {
		return errNoNews
	} else if err != nil {
		return err
	}
	in := incoming{m, p, shaken}
	for round := range mostRounds {
		tag, payload, err := shaken.Framer.ReadFrame(maxControlFrame)
		if err != nil && round > 0 {
			return errNoNews // it has its answer, and may well hang up
		} else if err != nil {
			return err
		}
		refusal, err := in.request(tag, payload)
		if refusal == nil {
			return err
		}
		if writeErr := shaken.Framer.WriteFrame(refusal.tag, refusal.payload); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
	return fmt.Errorf("no session after %d requests", mostRounds)
}

// request returns nil, nil if a Conn has taken the socket. Otherwise it
// returns the frame to answer with, an error that ends the socket, or both.
func (in *incoming) request(tag msgr2.Tag, payload []byte) (refusal *answer, err error) {
	switch tag {
	case msgr2.TagClientIdent:
		id, err := msgr2.ParseIdent(tag, payload)
		if err != nil {
			return nil, err
		}
		return in.start(&id)
	case msgr2.TagSessionReconnect:
		r, err := msgr2.ParseReconnect(payload)
		if err != nil {
			return nil, err
		}
		return in.resume(&r)
	}
	return nil, fmt.Errorf("%w: tag %d where a session should begin", msgr2.ErrMalformed, tag)
}

func (in *incoming) start(id *msgr2.Ident) (refusal *answer, err error) {
	m := in.m
	if missing := msgr2.RequiredFeatures &^ id.Supported; missing != 0 {
		return &answer{msgr2.TagIdentMissingFeatures, msgr2.AppendNumbers(nil, missing)},
			fmt.Errorf("the peer lacks the Ceph features %#x", missing)
	}
	peer := describePeer(in.socket.RemoteAddr().String(), in.shaken, id)
	policy, err := m.policyFor(peer)
	if err != nil {
		return nil, err
	}
	// We are whatever address the peer used, since Ceph insists on hearing it back.
	state := session.State{Local: id.Target, Remote: id.Addr, ClientCookie: id.Cookie, PeerGlobalSeq: id.GlobalSeq}
	if policy.Delivery != Lossy {
		state.ServerCookie = newCookie()
	}
	c := m.newConn(peer, policy, policy.Delivery != Lossy, state)

	m.deciding.Lock()
	defer m.deciding.Unlock()
	earlier, shared, pending := m.lookup(c.key())
	if c.isShared() {
		if pending != nil && pending.local.AddrPort == id.Target.AddrPort && session.OursWins(pending.local, id.Addr) {
			return &answer{tag: msgr2.TagWait}, nil
		}
		if earlier == nil && shared != nil && shared.sameEnds(c) {
			earlier = shared
		}
	}
	if earlier != nil {
		if taken, err := in.meet(earlier, id); taken || err != nil {
			return nil, err
		}
	}
	replaces := earlier != nil || m.makeRoom()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := in.claimSocket(); err != nil {
		return nil, err
	}
	if err := m.adoptLocked(c, replaces); err != nil {
		return nil, err
	}
	c.attachLocked(in.socket, in.shaken, c.serverIdentLocked(), 0)
	return nil, nil
}

// sameEnds reports whether two sessions are between the same two listeners.
// Both ends must come to the same result, or one would take the other's second
// session for a restart; so the rule uses only what IDENT tells both.
func (c *Conn) sameEnds(other *Conn) bool {
	return c.state.Local.AddrPort == other.state.Local.AddrPort
}

// meet settles a CLIENT_IDENT from a peer with which we have a session.
func (in *incoming) meet(c *Conn, id *msgr2.Ident) (taken bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return false, nil
	}
	if err := c.checkEntityLocked(in.shaken.Entity); err != nil {
		return false, err
	}
	switch c.state.JudgeIdent(id) {
	case session.Stale:
		return false, errNoNews
	case session.Restarted:
		if c.link != nil {
			c.dropLinkLocked(nil)
		}
		c.endLocked(fmt.Errorf("%w: it began a new one", ErrPeerReset))
		return false, nil
	}
	if err := in.claimSocket(); err != nil {
		return false, err
	}
	c.attachLocked(in.socket, in.shaken, c.serverIdentLocked(), 0)
	return true, nil
}

func (in *incoming) resume(r *msgr2.Reconnect) (refusal *answer, err error) {
	const fullReset = 1
	reset := &answer{msgr2.TagSessionReset, []byte{fullReset}}
	in.m.deciding.Lock()
	defer in.m.deciding.Unlock()
	c, _, pending := in.m.lookup(sessionKey{r.Addr, r.ClientCookie})
	if c == nil && pending != nil && pending.cookie == r.ClientCookie {
		return &answer{tag: msgr2.TagWait}, nil // we missed its SERVER_IDENT, and are asking again
	} else if c == nil {
		return reset, nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return reset, nil
	}
	if err := c.checkEntityLocked(in.shaken.Entity); err != nil {
		return nil, err
	}
	switch tag, number := c.state.AnswerReconnect(r, c.redialing.stop != nil); tag {
	case msgr2.TagSessionReset:
		return reset, nil
	case msgr2.TagWait:
		return &answer{tag: tag}, nil
	case msgr2.TagSessionReconnectOK:
		if err := in.claimSocket(); err != nil {
			return nil, err
		}
		c.entity = in.shaken.Entity
		c.attachLocked(in.socket, in.shaken, &answer{tag, msgr2.AppendNumbers(nil, number)}, r.Received)
		return nil, nil
	default:
		return &answer{tag, msgr2.AppendNumbers(nil, number)}, nil
	}
}

// claimSocket takes the socket from under the handshake's deadline and cap.
func (in *incoming) claimSocket() error {
	if !in.m.leave(in.pendingSocket) {
		return net.ErrClosed
	}
	return in.socket.SetDeadline(time.Time{})
}

func (c *Conn) serverIdentLocked() *answer {
	id := c.m.ident(c.state.Local, c.lossless, c.state.ServerCookie)
	return &answer{msgr2.TagServerIdent, id.Encode(msgr2.TagServerIdent)}
}

func (m *Messenger) ident(addr denc.Addr, lossless bool, cookie uint64) msgr2.Ident {
	return msgr2.Ident{
		Addr: addr, Number: m.number(), GlobalSeq: m.globalSeq.Add(1),
		Supported: msgr2.SupportedFeatures, Required: msgr2.RequiredFeatures, Lossy: !lossless, Cookie: cookie,
	}
}

func describePeer(addr string, shaken *handshake.Result, id *msgr2.Ident) Peer {
	return Peer{
		Addr: addr, Entity: shaken.Entity, Type: denc.TypeName(shaken.PeerType), Number: id.Number,
		Features: id.Supported & msgr2.SupportedFeatures, WantsLossless: !id.Lossy,
	}
}

// newCookie never returns 0, which means none.
func newCookie() uint64 { return rand.Uint64() | 1 }
