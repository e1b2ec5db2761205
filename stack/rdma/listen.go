package rdma

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/accept"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	// maxPending bounds a listener's connections between TCP's accept and Accept.
	// At the bound, a handshake that has taken too long makes room for the next.
	maxPending     = 256
	silentPatience = 250 * time.Millisecond // for a peer that has sent nothing
	slowPatience   = 2 * time.Second

	// plainSilence is how long a listener with Fallback waits for a greeting.
	// A client that says nothing is plain TCP, and expects the server to speak first.
	plainSilence = time.Second
)

var (
	errListenerClosed = fmt.Errorf("rdma: listener is closed: %w", net.ErrClosed)
	errCrowdedOut     = fmt.Errorf("the handshake was the slowest of %d pending, and made room for a new one", maxPending)

	// errPortCheck is a peer that connects and hangs up, as a health check does.
	errPortCheck = errors.New("hung up without a word")
)

type listener struct {
	stack *Stack
	tcp   stack.Listener

	closing  context.Context
	shutDown context.CancelCauseFunc
	tasks    sync.WaitGroup
	ready    chan stack.Socket // unbuffered: a socket stays pending until it is accepted
	slots    chan struct{}     // holds one for each pending connection

	mu      sync.Mutex // guards shaking
	shaking []*pending // oldest first
}

// A pending is an incoming connection in its handshake.
type pending struct {
	peer   string
	since  instant
	spoke  atomic.Bool
	cancel context.CancelCauseFunc
}

// Listen listens on addr, which is HOST:PORT, for both dialects and, with
// Fallback, for plain TCP.
func (st *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	tcp, err := st.tcp.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	l := &listener{stack: st, tcp: tcp, ready: make(chan stack.Socket), slots: make(chan struct{}, maxPending)}
	l.closing, l.shutDown = context.WithCancelCause(context.Background())
	l.tasks.Add(1)
	if err := st.beginTask(func() { st.listeners[l] = struct{}{} }); err != nil {
		tcp.Close()
		return nil, err
	}
	go func() {
		defer st.tasks.Done()
		defer l.tasks.Done()
		accept.Loop(tcp, st.log, l.admit)
	}()
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.tcp.Addr() }

func (l *listener) Accept() (stack.Socket, error) {
	select {
	case s := <-l.ready:
		return s, nil
	case <-l.closing.Done():
		return nil, errListenerClosed
	}
}

func (l *listener) Close() error {
	l.shutDown(errListenerClosed)
	err := l.tcp.Close()
	l.tasks.Wait()
	l.stack.mu.Lock()
	delete(l.stack.listeners, l)
	l.stack.mu.Unlock()
	return err
}

// admit starts a handshake. While there is no room, connections wait in the kernel's backlog.
func (l *listener) admit(control stack.Socket) {
	if !l.awaitSlot() {
		control.Close()
		return
	}
	st := l.stack
	ctx, cancel := st.handshakeContext(l.closing)
	p := &pending{peer: control.RemoteAddr().String(), since: st.now(), cancel: cancel}
	l.mu.Lock()
	l.shaking = append(l.shaking, p)
	l.mu.Unlock()
	st.counters.pendingHandshakes.Add(1)

	l.tasks.Go(func() {
		h := &handshake{stack: st, ctx: ctx, control: control}
		s, err := h.run(func() (stack.Socket, error) { return h.accept(&p.spoke) })
		cancel(nil)
		l.mu.Lock()
		l.shaking = slices.DeleteFunc(l.shaking, func(q *pending) bool { return q == p })
		l.mu.Unlock()
		if err == nil {
			l.deliver(s)
		} else if l.closing.Err() == nil && !errors.Is(err, errPortCheck) {
			st.counters.handshakeErrors.Inc()
			st.warnings.Warn(st.log, "handshake", "rdma: refused a connection", "peer", p.peer, "error", err)
		}
		st.counters.pendingHandshakes.Add(-1)
		<-l.slots
	})
}

func (l *listener) deliver(s stack.Socket) {
	select {
	case l.ready <- s:
	case <-l.closing.Done():
		s.Close()
	}
}

func (l *listener) awaitSlot() bool {
	for {
		select {
		case l.slots <- struct{}{}:
			return true
		default:
			l.evictSlowest()
		}
		select {
		case l.slots <- struct{}{}:
			return true
		case <-l.closing.Done():
			return false
		case <-time.After(silentPatience / 8):
		}
	}
}

func (l *listener) evictSlowest() {
	now := l.stack.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.shaking {
		if age := now.since(p.since); age > slowPatience || age > silentPatience && !p.spoke.Load() {
			p.cancel(errCrowdedOut)
			return
		}
	}
}

// accept tells from its first bytes what the peer is.
func (h *handshake) accept(spoke *atomic.Bool) (stack.Socket, error) {
	fallback := h.stack.options.Fallback
	if fallback {
		if err := h.control.SetReadDeadline(time.Now().Add(min(plainSilence, h.stack.options.HandshakeTimeout/2))); err != nil {
			return nil, err
		}
	}
	// Neither dialect's dialer says more before it has an answer.
	native := startsWith(wire.DialerGreeting)
	head, err := readWhile(h.control, wire.CephRecordSize, func(p []byte) bool {
		spoke.Store(len(p) > 0)
		return len(p) < len(wire.DialerGreeting) && native(p) || wire.StartsCephRecord(p)
	})
	if err := h.control.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	switch {
	case string(head) == wire.DialerGreeting:
		return h.acceptNative()
	case len(head) == wire.CephRecordSize && wire.StartsCephRecord(head):
		return h.acceptCeph(head)
	case len(head) == 0 && !errors.Is(err, os.ErrDeadlineExceeded):
		return nil, errPortCheck
	case fallback:
		return fallBack(h.control, head, "the dialer is "+describeClient(head)), nil
	}
	return nil, h.turnAway(fmt.Errorf("this listener uses ms_type=async+rdma, and the dialer is %s; "+
		"dial with ms_type=async+rdma, or set ms_async_rdma_fallback=true at the listener", describeClient(head)))
}

func describeClient(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("ceph v")):
		return "a messenger on plain TCP"
	case bytes.HasPrefix(head, []byte{0x16, 0x03}):
		return "a TLS client"
	case bytes.Contains(head, []byte(" HTTP/")):
		return "an HTTP client"
	default:
		return "a plain TCP client"
	}
}

// turnAway tells a peer that knows no StepRefuse why it is refused, and returns the reason.
func (h *handshake) turnAway(reason error) error {
	// Closing with unread bytes would reset the connection, and could lose the line.
	_ = h.control.SetDeadline(time.Now().Add(silentPatience))
	if _, err := io.WriteString(h.control, wire.Notice+wire.Text([]byte(reason.Error()))+"\n"); err == nil {
		_, _ = io.CopyN(io.Discard, h.control, 64<<10)
	}
	return reason
}
