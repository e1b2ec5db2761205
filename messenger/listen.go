package messenger

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/internal/accept"
	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/stack"
)

// Listen accepts peers at addr until the Messenger closes, and returns the
// address in use. It may be called for several addresses.
func (m *Messenger) Listen(ctx context.Context, addr string) (net.Addr, error) {
	l, err := m.options.Stack.Listen(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("messenger: listen on %s: %w", addr, err)
	}
	m.mu.Lock()
	closing := m.closing
	if !closing {
		m.listeners = append(m.listeners, l)
		m.tasks.Go(func() { accept.Loop(l, m.options.Logger, m.greet) })
	}
	m.mu.Unlock()
	if closing {
		l.Close()
		return nil, fmt.Errorf("messenger: listen on %s: %w", addr, errMessengerClosed)
	}
	if ip := denc.AddrPortOf(l.Addr()).Addr(); ip.IsValid() && !ip.IsLoopback() && m.handshaker.AdmitsAnyone() {
		m.options.Logger.Warn("listening without authentication: anyone who can reach this address may send",
			"listener", l.Addr().String(), "advice", "give the messenger a keyring, or listen on loopback")
	}
	return l.Addr(), nil
}

// A pendingSocket was accepted, and is in its handshake.
type pendingSocket struct {
	socket stack.Socket
	since  time.Duration
	place  *list.Element // in Messenger.handshakes; nil once it has left
}

// greet starts the handshake of an accepted socket.
func (m *Messenger) greet(socket stack.Socket) {
	p := &pendingSocket{socket: &faultySocket{socket, m}, since: m.now()}
	var evicted *pendingSocket
	m.mu.Lock()
	if m.handshakes.Len() >= m.options.MaxHandshakes {
		evicted = m.handshakes.Front().Value.(*pendingSocket)
		m.leaveLocked(evicted)
	}
	p.place = m.handshakes.PushBack(p)
	m.counters.handshakesPeak.Observe(m.counters.handshakes.Add(1))
	m.mu.Unlock()
	if evicted != nil {
		evicted.socket.Close()
	}

	m.tasks.Go(func() {
		stop := context.AfterFunc(m.ctx, func() { m.evict(p) })
		defer stop()
		err := m.accept(p)
		if err == nil {
			return
		}
		if !m.leave(p) && errors.Is(err, net.ErrClosed) && !errors.Is(err, errMessengerClosed) {
			err = fmt.Errorf("evicted as the oldest of %d (Options.MaxHandshakes): %w", m.options.MaxHandshakes, os.ErrDeadlineExceeded)
		}
		p.socket.Close()
		if m.ctx.Err() == nil && !errors.Is(err, errNoNews) {
			m.warn(m.countFailedHandshake(err), "handshake failed", "peer", socket.RemoteAddr().String(), "error", err)
		}
	})
}

// leave reports whether p was still pending, and so is the caller's.
func (m *Messenger) leave(p *pendingSocket) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.leaveLocked(p)
}

func (m *Messenger) leaveLocked(p *pendingSocket) bool {
	if p.place == nil {
		return false
	}
	m.handshakes.Remove(p.place)
	m.counters.handshakes.Add(-1)
	p.place = nil
	return true
}

func (m *Messenger) evict(p *pendingSocket) {
	if m.leave(p) {
		p.socket.Close()
	}
}

// errNoNews marks an accepted socket whose end is no failure: a health check,
// or the loser of two dials.
var errNoNews = errors.New("nothing to report")

// isHealthCheck reports whether a peer hung up without a word.
func isHealthCheck(err error) bool {
	return err == io.EOF //nolint:errorlint // only a bare EOF means that no byte came
}

// countFailedHandshake returns the kind of failure, of a fixed few.
func (m *Messenger) countFailedHandshake(err error) (kind string) {
	m.counters.failedHandshakes.Inc()
	refused, isRefusal := errors.AsType[*handshake.Error](err)
	switch {
	case isRefusal && refused.Kind == handshake.ForeignProtocol:
		m.counters.foreignPeers.Inc()
		return refused.Kind.String()
	case isRefusal && refused.Kind == handshake.Malformed:
		return refused.Kind.String()
	case isRefusal:
		m.counters.authFailures.Inc()
		return refused.Kind.String()
	case errors.Is(err, errNotTheirSession):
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
