package rdma

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/internal/accept"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// maxPending bounds a listener's connections between TCP's accept and Accept.
	// At the bound, a handshake that has taken too long makes room for the next.
	maxPending     = 256
	silentPatience = 250 * time.Millisecond // for a peer that has sent nothing
	slowPatience   = 2 * time.Second
)

var (
	errListenerClosed = fmt.Errorf("rdma: listener is closed: %w", net.ErrClosed)
	errCrowdedOut     = fmt.Errorf("the handshake was the slowest of %d pending, and made room for a new one", maxPending)
)

type listener struct {
	stack *Stack
	addr  net.Addr
	tcp   stack.Listener     // nil if rdma_cm has taken its port
	calls verbs.CallListener // nil unless the ceph dialect may come by rdma_cm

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
	since  clock.Instant
	spoke  atomic.Bool
	cancel context.CancelCauseFunc
}

// Listen listens on addr, a TCP HOST:PORT. The listener accepts both dialects and,
// with [Options.Fallback], plain TCP clients too. The exception is rdma_cm on software
// iWARP, where it accepts only [Options.Dialect].
func (st *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	tcp, err := st.tcp.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	l := &listener{stack: st, addr: tcp.Addr(), tcp: tcp, ready: make(chan stack.Socket), slots: make(chan struct{}, maxPending)}
	l.closing, l.shutDown = context.WithCancelCause(context.Background())
	l.tasks.Add(1)
	if err = l.listenForCalls(); err == nil {
		err = st.beginTask(func() { st.listeners[l] = struct{}{} })
	}
	if err != nil {
		return nil, errors.Join(err, l.closePorts())
	}
	go func() {
		defer st.tasks.Done()
		defer l.tasks.Done()
		var loops sync.WaitGroup
		if l.tcp != nil {
			loops.Go(func() { accept.Loop(l.tcp, st.log, l.admitTCP) })
		}
		if l.calls != nil {
			loops.Go(func() { accept.Loop(l.calls, st.log, l.admitCall) })
		}
		loops.Wait()
	}()
	return l, nil
}

// listenForCalls listens on the same port number in rdma_cm, if the ceph dialect may
// arrive that way. Software iWARP shares TCP's port space, so there only one of the
// two can have the port, and Options.Dialect decides which.
func (l *listener) listenForCalls() (err error) {
	st, addr := l.stack, addrPortOf(l.addr)
	m, _, ok := st.cephManager(addr.Addr())
	if !ok {
		return nil
	}
	if l.calls, err = m.Listen(addr); err != nil && st.options.Dialect != DialectCeph {
		st.log.Warn("rdma: Ceph cannot reach this listener by rdma_cm; on iWARP, set ms_async_rdma_dialect=ceph if it must", "error", err)
		return nil
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		l.tcp.Close()
		l.tcp = nil
		l.calls, err = m.Listen(addr)
	}
	return err
}

func (l *listener) closePorts() (err error) {
	if l.tcp != nil {
		err = l.tcp.Close()
	}
	if l.calls != nil {
		err = errors.Join(err, l.calls.Close())
	}
	return err
}

func (l *listener) Addr() net.Addr { return l.addr }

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
	err := l.closePorts()
	l.tasks.Wait()
	l.stack.mu.Lock()
	delete(l.stack.listeners, l)
	l.stack.mu.Unlock()
	return err
}

func (l *listener) admitTCP(control stack.Socket) {
	l.admit(control, func(ctx context.Context, spoke *atomic.Bool) (stack.Socket, error) {
		return l.stack.setup.Accept(ctx, control, spoke)
	})
}

func (l *listener) admitCall(call verbs.Call) {
	l.admit(call, func(ctx context.Context, spoke *atomic.Bool) (stack.Socket, error) {
		spoke.Store(true)
		return l.stack.joinCeph(ctx, call, false)
	})
}

// admit starts a handshake. While there is no room, connections wait in the kernel's backlog.
func (l *listener) admit(control lifeline, shake func(context.Context, *atomic.Bool) (stack.Socket, error)) {
	if !l.awaitSlot() {
		control.Close()
		return
	}
	st := l.stack
	ctx, cancel := st.handshakeContext(l.closing)
	p := &pending{peer: control.RemoteAddr().String(), since: st.clock.Now(), cancel: cancel}
	l.mu.Lock()
	l.shaking = append(l.shaking, p)
	l.mu.Unlock()
	st.counters.PendingHandshakes.Add(1)

	l.tasks.Go(func() {
		s, err := shake(ctx, &p.spoke)
		cancel(nil)
		l.mu.Lock()
		l.shaking = slices.DeleteFunc(l.shaking, func(q *pending) bool { return q == p })
		l.mu.Unlock()
		if err == nil {
			st.noteChoice(s)
			l.deliver(s)
		} else if l.closing.Err() == nil && !errors.Is(err, setup.ErrPortCheck) {
			st.counters.HandshakeErrors.Inc()
			st.warnings.Warn(st.log, "handshake", "rdma: refused a connection", "peer", p.peer, "error", err)
		}
		st.counters.PendingHandshakes.Add(-1)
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
	now := l.stack.clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.shaking {
		if age := now.Since(p.since); age > slowPatience || age > silentPatience && !p.spoke.Load() {
			p.cancel(errCrowdedOut)
			return
		}
	}
}
