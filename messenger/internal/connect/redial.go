package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// redialIfDueLocked starts to dial for a session that has no socket. The end
// that accepted does so only if the session is shared, and only with something to send.
func (s *Session) redialIfDueLocked(hasOutput bool) {
	if s.stopRedial != nil {
		return
	}
	addr := s.peer.Addr
	if !s.peer.Dialed {
		// A peer whose sockets come from elsewhere is behind a proxy or NAT.
		// Here its address may be someone else's.
		claimed := s.state.Remote.AddrPort
		if !s.shared || !hasOutput || claimed.Addr() != denc.AddrPortOf(s.remote).Addr() {
			return
		}
		addr = claimed.String()
	}
	t, _ := parseTarget(addr) // it has been parsed before
	t.addr = s.state.Remote
	ctx, stop := context.WithCancel(s.connector.Life)
	s.stopRedial = stop
	s.redialing.Store(true)
	s.connector.Tasks.Go(func() { s.redial(ctx, t) })
}

func (s *Session) stopRedialLocked() {
	if s.stopRedial != nil {
		s.stopRedial()
		s.stopRedial = nil
		s.redialing.Store(false)
	}
}

// redial runs until the session has a socket, from either end, or has ended.
func (s *Session) redial(ctx context.Context, t target) {
	k := s.connector
	for {
		k.mu.Lock()
		pause := session.Backoff(s.attempts, k.InitialBackoff, k.MaxBackoff, rand.Float64())
		s.attempts++
		k.mu.Unlock()
		if clock.Sleep(ctx, pause, nil) != nil {
			return
		}
		err := s.reconnect(ctx, t)
		if ctx.Err() != nil {
			return
		}
		s.endpoint.NoteFault(err)
	}
}

// reconnect makes one attempt. Success, like a reset, ends the redial's context.
func (s *Session) reconnect(redial context.Context, t target) error {
	k := s.connector
	ctx, cancel := k.bound(redial)
	defer cancel()
	// While the name has the session's address, its others are other peers, which would reset the session.
	return hostname.Each(ctx, hostname.Search{Addr: t.dial, Known: t.addr.AddrPort}, func(ctx context.Context) error {
		out, err := k.connect(ctx, &t, nil)
		if err != nil {
			return err
		}
		if err := s.resume(out); err != nil {
			return k.giveUp(out, err)
		}
		return nil
	})
}

func (s *Session) resume(out *outgoing) error {
	for range mostRounds {
		request, err := s.nextRequest(out)
		if err != nil {
			return err
		}
		tag, payload, err := out.exchange(msgr2.TagSessionReconnect, request.Encode())
		if err != nil {
			return err
		}
		if again, err := s.takeAnswer(out, tag, payload); !again {
			return err
		}
	}
	return fmt.Errorf("the peer asked for %d retries on one socket", mostRounds)
}

func (s *Session) nextRequest(out *outgoing) (*msgr2.Reconnect, error) {
	s.connector.mu.Lock()
	defer s.connector.mu.Unlock()
	status, state := s.syncLocked(), &s.state
	if err := cmp.Or(out.ctx.Err(), s.checkListenerLocked(out.shaken)); err != nil {
		return nil, err
	}
	state.ConnectSeq++
	return &msgr2.Reconnect{
		Addr: state.Local, ClientCookie: state.ClientCookie, ServerCookie: state.ServerCookie,
		GlobalSeq: s.connector.globalSeq.Add(1), ConnectSeq: state.ConnectSeq, Received: status.Received,
	}, nil
}

// takeAnswer acts on the answer to SESSION_RECONNECT.
func (s *Session) takeAnswer(out *outgoing, tag msgr2.Tag, payload []byte) (again bool, err error) {
	s.connector.mu.Lock()
	defer s.connector.mu.Unlock()
	if err := out.ctx.Err(); err != nil {
		return false, err
	}
	switch tag {
	case msgr2.TagWait:
		return false, errWait
	case msgr2.TagSessionReset:
		// Ceph replays into a new session after a partial reset. That could
		// deliver a message twice, so we never do.
		s.resetLocked("it restarted, or gave up waiting for us")
		return false, errNoNews
	case msgr2.TagRefusal:
		return false, parseRefusal(payload)
	}
	number, err := msgr2.ParseNumber(tag, payload)
	switch {
	case err != nil:
		return false, err
	case tag == msgr2.TagSessionRetry:
		s.state.ConnectSeq = number
		return true, nil
	case tag == msgr2.TagSessionRetryGlobal:
		err := s.connector.raiseGlobalSeq(number)
		return err == nil, err
	case tag != msgr2.TagSessionReconnectOK:
		return false, fmt.Errorf("%w: tag %d in answer to SESSION_RECONNECT", msgr2.ErrMalformed, tag)
	case out.shaken.Windows != s.windows:
		return false, errOtherFeatures
	}
	if err := out.keep(); err != nil {
		return false, err
	}
	return false, s.attachLocked(&Attachment{Socket: out.socket, Shaken: out.shaken, PeerHas: number})
}

// raiseGlobalSeq refuses a number so high that the count could wrap, which
// would make our sockets seem stale to every other peer.
func (k *Connector) raiseGlobalSeq(floor uint64) error {
	if floor >= 1<<63 {
		return errors.New("the peer holds an impossible global sequence number")
	}
	for {
		seq := k.globalSeq.Load()
		if seq >= floor || k.globalSeq.CompareAndSwap(seq, floor) {
			return nil
		}
	}
}
