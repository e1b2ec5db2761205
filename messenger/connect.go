package messenger

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// Listen starts accepting peers at addr in the background, and returns the bound address.
// addr is usually HOST:PORT, where port 0 picks a free one. ctx bounds only this call: the
// listener stays open until the Messenger closes. A Messenger may listen on several
// addresses.
func (m *Messenger) Listen(ctx context.Context, addr string) (bound net.Addr, err error) {
	if m.present() == serving {
		bound, err = m.connector.Listen(ctx, addr)
	} else {
		err = errMessengerClosed
	}
	if err != nil {
		return nil, fmt.Errorf("messenger: listen on %s: %w", addr, err)
	}
	if ip := denc.AddrPortOf(bound).Addr(); ip.IsValid() && !ip.IsLoopback() && m.admitsAnyone() {
		m.log.Warn("listening without authentication: anyone who can reach this address may send",
			"listener", bound.String(), "advice", "give the messenger a keyring or certificates, or listen on loopback")
		m.logQueue.Flush(closeLinger)
	}
	return bound, nil
}

func (m *Messenger) admitsAnyone() bool {
	secure, ok := m.options.Stack.(stack.SecureStack)
	return m.connector.Handshaker.AdmitsAnyone() && (!ok || !secure.Secure())
}

// Dial connects to the listener at addr, and returns when the handshake is complete. Each
// call makes a new Conn, except under a [LosslessPeer] policy, where it returns the Conn
// that the two peers already share, if there is one.
//
// addr is usually HOST:PORT, or Ceph's v2:IP:PORT/NONCE. The addresses of a host name are
// tried until one works. ctx and Options.HandshakeTimeout bound the call, and have no
// effect on the Conn afterwards.
//
// The error matches [ErrAuth] if authentication failed or the listener did not admit us,
// and [ErrDraining] if the listener is shutting down.
func (m *Messenger) Dial(ctx context.Context, addr string) (*Conn, error) {
	err := errMessengerClosed
	if m.startTask() {
		defer m.tasks.Done()
		var opened connect.Endpoint
		began := m.clock.Now()
		opened, err = m.connector.Dial(ctx, addr)
		if ours := errors.Is(err, context.Canceled) || m.ctx.Err() != nil; !ours && m.dials.note(addr, err, began, m.clock.Now()) {
			m.incidents.Add(kindRefusal, addr, "", "dial: "+err.Error())
		}
		if err == nil {
			return (*Conn)(opened.(*endpoint)), nil
		}
	}
	if refusal, ok := errors.AsType[*connect.Refusal](err); ok && refusal.Kind == msgr2.Draining {
		err = ErrDraining
	} else if ok && refusal.Kind == msgr2.NotAdmitted || refusedForGood(err) {
		err = matching{err, ErrAuth}
	}
	return nil, fmt.Errorf("messenger: dial %s: %w", addr, err)
}

func refusedForGood(err error) bool {
	refused, ok := errors.AsType[*handshake.Error](err)
	return errors.Is(err, stack.ErrUntrusted) ||
		ok && (refused.Kind == handshake.MethodRefused || refused.Kind == handshake.ModeRefused || refused.Kind == handshake.WrongKey)
}

// A host is a Messenger as its Connector sees it.
type host struct{ *Messenger }

// Plan asks the application on a goroutine of its own, which Close does not
// wait for: Admit and Policy may block, or call Close.
func (h host) Plan(ctx context.Context, peer connect.Peer) (connect.Plan, error) {
	if !peer.Dialed && h.present() != serving {
		return connect.Plan{}, &connect.Refusal{Kind: msgr2.Draining}
	}
	if h.options.Policy == nil && h.options.Admit == nil {
		return h.plan(Peer(peer))
	}
	var plan connect.Plan
	var err error
	done := make(chan struct{})
	go func() {
		plan, err = h.plan(Peer(peer))
		close(done)
	}()
	select {
	case <-done:
		return plan, err
	case <-ctx.Done():
		return connect.Plan{}, clock.ContextError(ctx)
	}
}

func (m *Messenger) plan(peer Peer) (connect.Plan, error) {
	if m.options.Admit != nil && !peer.Dialed {
		if err := m.options.Admit(peer); errors.Is(err, ErrDraining) {
			return connect.Plan{}, &connect.Refusal{Kind: msgr2.Draining, Reason: err.Error()}
		} else if err != nil {
			return connect.Plan{}, &connect.Refusal{Kind: msgr2.NotAdmitted, Reason: err.Error()}
		}
	}
	var policy Policy
	if m.options.Policy != nil {
		policy = m.options.Policy(peer)
	}
	if err := policy.applyDefaults(); err != nil {
		return connect.Plan{}, err
	}
	return connect.Plan{
		Lossless: policy.Delivery != Lossy, Shared: policy.Delivery == LosslessPeer,
		Terms: msgr2.Terms{MaxMessage: uint32(policy.MaxMessage), Window: uint32(flow.FirstWindow(policy.RecvBytes)), ID: m.connector.Entity.ID},
		Open: func(o *connect.Opening) (connect.Endpoint, error) {
			c := m.newConn(o, policy)
			if err := c.open(o); err != nil {
				return nil, err
			}
			return (*endpoint)(c), nil
		},
	}, nil
}

func (h host) Full() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.phase == serving && len(h.conns) >= h.options.MaxConns {
		return h.tooManyConns()
	}
	return nil
}

func (h host) Wrap(socket stack.Socket) stack.Socket {
	faulty := faultySocket{socket, h.Messenger}
	if placer, ok := socket.(link.Placer); ok {
		return &faultyPlacer{faulty, placer}
	}
	return &faulty
}

func (h host) CountHandshakes(delta int64) {
	h.counters.handshakesPeak.Observe(h.counters.handshakes.Add(delta))
}

func (h host) HandshakeFailed(from net.Addr, err error) {
	if kind := h.countFailedHandshake(err); from != nil {
		h.incidents.Add(kindRefusal, from.String(), "", "accept: "+err.Error())
		h.warn(kind, "handshake failed", "peer", from.String(), "error", err)
	}
}

// countFailedHandshake returns the kind of failure, of a fixed few.
func (m *Messenger) countFailedHandshake(err error) (kind string) {
	m.counters.failedHandshakes.Inc()
	refused, isRefusal := errors.AsType[*handshake.Error](err)
	unwelcome, isUnwelcome := errors.AsType[*connect.Refusal](err)
	switch {
	case isRefusal && refused.Kind == handshake.ForeignProtocol:
		m.counters.foreignPeers.Inc()
		return refused.Kind.String()
	case isRefusal && refused.Kind == handshake.Malformed:
		return refused.Kind.String()
	case isRefusal:
		m.counters.authFailures.Inc()
		return refused.Kind.String()
	case isUnwelcome && unwelcome.Kind == msgr2.NotAdmitted:
		m.counters.authFailures.Inc()
		return "not admitted"
	case errors.Is(err, stack.ErrUntrusted):
		m.counters.authFailures.Inc()
		return "not trusted"
	case errors.Is(err, connect.ErrAddressTaken):
		return "address taken"
	case errors.Is(err, connect.ErrNotTheirSession):
		m.counters.authFailures.Inc()
		return "another entity's session"
	case errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded):
		m.counters.handshakeTimeouts.Inc()
		return "handshake timeout"
	case errors.Is(err, errTooManyConns):
		return "too many connections"
	}
	return "handshake broken off"
}
