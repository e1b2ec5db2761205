package connect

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
	"github.com/asyncmsgr/msgr/stack"
)

// Listen accepts peers at addr until CloseListeners.
func (k *Connector) Listen(ctx context.Context, addr string) (net.Addr, error) {
	l, err := k.Stack.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	closed := k.closed
	if !closed {
		k.listeners = append(k.listeners, l)
		k.Tasks.Go(func() { accept.Loop(l, k.Logger, k.greet) })
	}
	k.mu.Unlock()
	if closed {
		l.Close()
		return nil, net.ErrClosed
	}
	return l.Addr(), nil
}

// CloseListeners ends every listener, now and later.
func (k *Connector) CloseListeners() {
	k.mu.Lock()
	listeners := k.listeners
	k.closed, k.listeners = true, nil
	k.mu.Unlock()
	for _, l := range listeners {
		l.Close()
	}
}

// Listening describes the accepting side.
type Listening struct {
	Addrs       []string
	Handshakes  int
	Oldest      net.Addr // of the sockets in their handshake; nil if there is none
	OldestSince time.Duration
}

// Listening describes the accepting side as it is now.
func (k *Connector) Listening() Listening {
	k.mu.Lock()
	defer k.mu.Unlock()
	state := Listening{Addrs: []string{}, Handshakes: k.handshakes.Len()}
	for _, l := range k.listeners {
		state.Addrs = append(state.Addrs, l.Addr().String())
	}
	if front := k.handshakes.Front(); front != nil {
		oldest := front.Value.(*pendingSocket)
		state.Oldest, state.OldestSince = oldest.socket.RemoteAddr(), oldest.since
	}
	return state
}

// A pendingSocket was accepted, and is in its handshake.
type pendingSocket struct {
	socket stack.Socket
	since  time.Duration
	number uint64        // among the accepted
	place  *list.Element // in Connector.handshakes; nil once it has left
}

// greet starts the handshake of an accepted socket.
func (k *Connector) greet(socket stack.Socket) {
	p := &pendingSocket{socket: k.Host.Wrap(socket), since: k.Clock.Now()}
	var evicted *pendingSocket
	k.mu.Lock()
	if k.handshakes.Len() >= k.MaxHandshakes {
		evicted = k.handshakes.Front().Value.(*pendingSocket)
		k.leaveLocked(evicted)
	}
	k.accepts++
	p.number, p.place = k.accepts, k.handshakes.PushBack(p)
	k.Host.CountHandshakes(1)
	k.mu.Unlock()
	if evicted != nil {
		evicted.socket.Close()
	}

	k.Tasks.Go(func() {
		stop := context.AfterFunc(k.Life, func() {
			if k.leave(p) {
				p.socket.Close()
			}
		})
		defer stop()
		err := k.accept(p)
		if err == nil {
			return
		}
		if !k.leave(p) && errors.Is(err, net.ErrClosed) {
			err = fmt.Errorf("evicted as the oldest of %d (Options.MaxHandshakes): %w", k.MaxHandshakes, os.ErrDeadlineExceeded)
		}
		p.socket.Close()
		if k.Life.Err() == nil && !errors.Is(err, errNoNews) {
			k.Host.HandshakeFailed(socket.RemoteAddr(), err)
		}
	})
}

// leave removes p from the pending handshakes. It reports whether p was still there, in
// which case the caller owns the socket.
func (k *Connector) leave(p *pendingSocket) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.leaveLocked(p)
}

func (k *Connector) leaveLocked(p *pendingSocket) bool {
	if p.place == nil {
		return false
	}
	k.handshakes.Remove(p.place)
	k.Host.CountHandshakes(-1)
	p.place = nil
	return true
}

// errNoNews marks a socket whose end is no failure: a health check, the loser
// of two dials, or one that came as we were closing.
var errNoNews = errors.New("nothing to report")

// isHealthCheck reports whether a peer hung up without a word.
func isHealthCheck(err error) bool {
	return err == io.EOF //nolint:errorlint // only a bare EOF means that no byte came
}
