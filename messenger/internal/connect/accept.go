package connect

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// mostRounds bounds the requests and answers on one socket before a session has it.
const mostRounds = 8

// An incoming socket has authenticated, and asks for a session.
type incoming struct {
	*Connector
	pending *pendingSocket
	shaken  *handshake.Result
	claimed bool // the socket is past its handshake
}

// accept returns nil if a Conn has taken the socket.
func (k *Connector) accept(p *pendingSocket) error {
	if err := p.socket.SetDeadline(time.Now().Add(k.HandshakeTimeout)); err != nil {
		return err
	}
	shaken, err := k.Handshaker.Accept(p.socket)
	if isHealthCheck(err) {
		return errNoNews
	} else if err != nil {
		return err
	}
	in := incoming{Connector: k, pending: p, shaken: shaken}
	answered := false
	for range mostRounds {
		tag, payload, err := shaken.Framer.ReadFrame(msgr2.MaxControlFrame)
		if err != nil && answered {
			return errNoNews // it may well hang up
		} else if err != nil {
			return err
		}
		if tag == msgr2.TagKeyProof && shaken.Windows {
			if err := shaken.Credential.Take(payload); err != nil {
				return err
			}
			continue
		}
		refusal, err := in.request(tag, payload)
		if refusal == nil {
			return in.explain(err)
		}
		if writeErr := shaken.Framer.WriteFrame(refusal.Tag, refusal.Payload); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
		answered = true
	}
	return fmt.Errorf("no session after %d requests", mostRounds)
}

// explain tells a dialer why it gets no session, and returns what to report here.
func (in *incoming) explain(err error) error {
	if in.claimed || errors.Is(err, errNoNews) || errors.Is(err, errOtherFeatures) {
		return err
	}
	refusal := refusalFor(err)
	if in.shaken.Windows {
		_ = in.shaken.Framer.WriteFrame(msgr2.TagRefusal, refusal.Encode()) // err matters more than whether the dialer stayed
	}
	if refusal.Kind == msgr2.Draining {
		return errNoNews
	}
	return err
}

// request returns nil, nil if a Conn has taken the socket. Otherwise it
// returns the frame to answer with, an error that ends the socket, or both.
func (in *incoming) request(tag msgr2.Tag, payload []byte) (refusal *Answer, err error) {
	switch tag {
	case msgr2.TagClientIdent:
		id, err := msgr2.ParseIdent(tag, payload, in.shaken.Format)
		if err != nil {
			return nil, err
		}
		return in.vet(&id)
	case msgr2.TagSessionReconnect:
		r, err := msgr2.ParseReconnect(payload)
		if err != nil {
			return nil, err
		}
		return in.resume(&r)
	}
	return nil, fmt.Errorf("%w: tag %d where a session should begin", msgr2.ErrMalformed, tag)
}

// vet starts a session if the peer is one that we can and want to talk to.
func (in *incoming) vet(id *msgr2.Ident) (refusal *Answer, err error) {
	if missing := msgr2.RequiredFeatures &^ id.Supported; missing != 0 {
		return &Answer{msgr2.TagIdentMissingFeatures, msgr2.AppendNumbers(nil, missing)},
			fmt.Errorf("the peer lacks the Ceph features %#x", missing)
	}
	peer := describePeer(in.pending.socket.RemoteAddr().String(), in.shaken, id)
	ctx, cancel := in.bound(in.Life)
	defer cancel()
	plan, err := in.Host.Plan(ctx, peer)
	if err == nil && plan.Shared {
		err = in.checkRival(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	return in.start(id, peer, &plan)
}

func (in *incoming) start(id *msgr2.Ident, peer Peer, plan *Plan) (refusal *Answer, err error) {
	// We are whatever address the peer used, since Ceph insists on hearing it back.
	s := &Session{connector: in.Connector, shared: plan.Shared && listens(id.Addr), state: session.State{
		Local: id.Target, Remote: id.Addr, ClientCookie: id.Cookie, PeerGlobalSeq: id.GlobalSeq,
	}}
	if plan.Lossless {
		s.state.ServerCookie = newCookie()
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	earlier := in.index.find(s.key())
	if s.shared {
		pending := in.index.claims[id.Addr.AddrPort]
		if pending != nil && pending.local.AddrPort == id.Target.AddrPort && session.OursWins(pending.local, id.Addr) {
			return &Answer{Tag: msgr2.TagWait}, nil
		}
		if earlier == nil {
			earlier = in.index.between(id.Target, id.Addr)
		}
	}
	if earlier != nil {
		if taken, err := in.meetLocked(earlier, id); taken || err != nil {
			return nil, err
		}
	}
	full := in.Host.Full()
	opening := Opening{Peer: peer, Lossless: plan.Lossless, Terms: id.Terms, Replaces: earlier != nil || full != nil && in.index.evict()}
	if full != nil && !opening.Replaces {
		return nil, full
	}
	if opening.Attachment, err = in.claimSocketLocked(in.serverIdent(s, plan.Lossless, plan.Terms), 0); err != nil {
		return nil, err
	}
	if err = s.openLocked(plan, &opening); errors.Is(err, net.ErrClosed) {
		err = errNoNews
	}
	return nil, err
}

// meetLocked handles a CLIENT_IDENT from a peer with which we already have a session.
// taken reports that the existing session got the socket.
func (in *incoming) meetLocked(s *Session, id *msgr2.Ident) (taken bool, err error) {
	if err := s.checkDialerLocked(in.shaken); err != nil {
		return false, err
	}
	status := s.endpoint.Status()
	used := status.Received > 0 || status.Acked > 0 || s.windows != in.shaken.Windows
	switch s.state.JudgeIdent(id, used, in.pending.number <= s.afterAccepts) {
	case session.Stale:
		return false, errNoNews
	case session.Restarted:
		s.resetLocked("it began a new one")
		return false, nil
	}
	attachment, err := in.claimSocketLocked(in.serverIdent(s, s.lossless, s.terms), 0)
	if err != nil {
		return false, err
	}
	return true, s.attachLocked(&attachment)
}

func (in *incoming) resume(r *msgr2.Reconnect) (refusal *Answer, err error) {
	const fullReset = 1
	reset := &Answer{msgr2.TagSessionReset, []byte{fullReset}}
	in.mu.Lock()
	defer in.mu.Unlock()
	s, pending := in.index.find(sessionKey{r.Addr, r.ClientCookie}), in.index.claims[r.Addr.AddrPort]
	if s == nil && pending != nil && pending.cookie == r.ClientCookie {
		return &Answer{Tag: msgr2.TagWait}, nil // we missed its SERVER_IDENT, and are asking again
	} else if s == nil {
		return reset, nil
	}
	if err := s.checkDialerLocked(in.shaken); err != nil {
		return nil, err
	}
	if s.windows != in.shaken.Windows {
		return nil, errOtherFeatures
	}
	switch tag, number := s.state.AnswerReconnect(r, s.endpoint.Status().Received, s.stopRedial != nil); tag {
	case msgr2.TagSessionReset:
		return reset, nil
	case msgr2.TagWait:
		return &Answer{Tag: tag}, nil
	case msgr2.TagSessionReconnectOK:
		attachment, err := in.claimSocketLocked(&Answer{tag, msgr2.AppendNumbers(nil, number)}, r.Received)
		if err != nil {
			return nil, err
		}
		s.entity = in.shaken.Entity
		return nil, s.attachLocked(&attachment)
	default:
		return &Answer{tag, msgr2.AppendNumbers(nil, number)}, nil
	}
}

// claimSocketLocked removes the socket from the pending handshakes, and clears its deadline.
func (in *incoming) claimSocketLocked(answer *Answer, peerHas uint64) (Attachment, error) {
	if in.claimed = true; !in.leaveLocked(in.pending) {
		return Attachment{}, net.ErrClosed
	}
	return Attachment{in.pending.socket, in.shaken, answer, peerHas}, in.pending.socket.SetDeadline(time.Time{})
}

func (in *incoming) serverIdent(s *Session, lossless bool, terms msgr2.Terms) *Answer {
	id := in.ident(s.state.Local, lossless, s.state.ServerCookie, terms, in.shaken)
	return &Answer{msgr2.TagServerIdent, id.Encode(msgr2.TagServerIdent)}
}
