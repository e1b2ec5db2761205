package messenger

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger/internal/session"
	"github.com/asyncmsgr/msgr/stack"
)

// A Conn is one session with a peer. A lossless one outlives its sockets, but
// never the peer's process. Its methods are safe for concurrent use.
type Conn struct {
	m          *Messenger
	policy     Policy
	peer       Peer
	lossless   bool
	ctx        context.Context
	handlerCtx context.Context // ctx, marked so that we know a Handler's calls
	cancel     context.CancelCauseFunc
	secure     atomic.Bool // of the latest socket

	mu         sync.Mutex // guards the rest, and the link's shared fields
	state      session.State
	entity     string // who may resume the session; the first to do so, if we dialled
	keyed      bool   // a socket has used cephx, so all later ones must
	link       *link  // nil between sockets
	remoteAddr net.Addr
	err        error // why it ended
	redialing  redialing

	replay         session.Queue[unacked]
	unackedBytes   int
	written        uint64 // the last message that a socket took whole
	sendAccount    account
	calls          map[uint64]*call
	lastCall       uint64
	changed        chan struct{} // closed when a waiter should look again; nil if none waits
	waiters        int
	handlerWaits   int // waiters that are a Handler, of this Conn or another
	queueSampler   sampler
	writeSampler   sampler
	ackSampler     sampler
	inbox          inbox
	recvAccount    account
	handlerSampler sampler
	watch          watchState
	health         health
}

type handlerKey struct{}

// handlerOf returns the Conn whose Handler got ctx, or a parent of ctx.
func handlerOf(ctx context.Context) *Conn {
	c, _ := ctx.Value(handlerKey{}).(*Conn)
	return c
}

func (m *Messenger) newConn(peer Peer, policy Policy, lossless bool, state session.State) *Conn {
	c := &Conn{m: m, policy: policy, peer: peer, lossless: lossless, state: state, entity: peer.Entity}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.handlerCtx = context.WithValue(c.ctx, handlerKey{}, c)
	return c
}

// Peer says who is at the other end.
func (c *Conn) Peer() Peer { return c.peer }

// Lossless reports whether the Conn reconnects and replays, as the listener decided.
func (c *Conn) Lossless() bool { return c.lossless }

// Context ends with the Conn, and has Err as its cause.
func (c *Conn) Context() context.Context { return c.ctx }

// Err returns why the Conn ended, or nil if it has not.
func (c *Conn) Err() error { return context.Cause(c.ctx) }

// RemoteAddr returns the remote address of the latest socket.
func (c *Conn) RemoteAddr() net.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remoteAddr
}

// Alloc returns n bytes for Message.Data that this Conn's socket can send
// without a copy, or else pooled heap memory. The contents are undefined.
// The caller releases the Buffer, and may do so as soon as Send returns.
func (c *Conn) Alloc(n int) stack.Buffer {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l != nil {
		if b, ok := l.socket.Alloc(n); ok {
			return b
		}
	}
	return c.m.pools.memory.Alloc(n)
}

// Close ends the Conn, and drops the messages that wait for the Handler.
// It does not wait: what Send has queued gets a few seconds to leave on the
// present socket. To know that it arrived, call Flush first.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropInboxLocked()
	c.endLocked(errClosedHere)
	return nil
}

func (c *Conn) endLocked(cause error) {
	if c.err != nil {
		return
	}
	c.err = closedError{cause}
	c.m.counters.activeConns.Add(-1)
	c.m.forgetSession(c)
	c.cancel(c.err)
	c.stopRedialLocked()
	c.noteAbsenceLocked(false)
	c.failCallsLocked()
	c.notifyLocked()
	if c.link != nil {
		c.link.lingerLocked()
	}
	if errors.Is(cause, ErrPeerReset) {
		c.m.counters.resets.Inc()
		c.postEventLocked(Reset)
	}
	c.postEventLocked(Ended)
	c.settleLocked()
}

// settleLocked frees what an ended Conn no longer needs.
func (c *Conn) settleLocked() {
	if c.err == nil || c.link != nil {
		return
	}
	// While a socket lingered, the last acks could still come.
	for c.replay.Len() > 0 {
		c.dropOldestLocked()
	}
	c.replay.Shrink()
	c.settleSendLocked()
	if !c.inbox.busy {
		c.m.mu.Lock()
		delete(c.m.conns, c)
		c.m.mu.Unlock()
	}
}

// waitLocked unlocks until something has changed at this Conn, or also closes.
// It returns what should end the caller's wait, if anything.
func (c *Conn) waitLocked(ctx context.Context, also <-chan struct{}) error {
	if err := c.refusalLocked(ctx); err != nil {
		return err
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed, handler := c.changed, handlerOf(ctx)
	c.startWaitLocked(handler)
	// The waiter may be the reader itself, under a context of its own making.
	c.passReadingLocked()
	c.mu.Unlock()
	if handler != nil && handler != c {
		handler.passReading()
	}
	select {
	case <-changed:
	case <-also:
	case <-ctx.Done():
	}
	c.mu.Lock()
	c.endWaitLocked(handler)
	return nil
}

func (c *Conn) startWaitLocked(handler *Conn) {
	c.waiters++
	if handler != nil {
		c.handlerWaits++
	}
	c.resumeReadingLocked() // what we wait for may be next in the socket
}

func (c *Conn) endWaitLocked(handler *Conn) {
	c.waiters--
	if handler != nil {
		c.handlerWaits--
	}
}

func (c *Conn) refusalLocked(ctx context.Context) error {
	if c.err != nil {
		return c.err
	}
	return waitError(ctx)
}

// waitError is contextError for the methods of a Conn. A cause that tells of
// another message or Conn is kept only as text, or callers would act on it.
func waitError(ctx context.Context) error {
	err := contextError(ctx)
	if err != nil && (errors.Is(err, ErrNotSent) || errors.Is(err, ErrOutcomeUnknown) || errors.Is(err, net.ErrClosed)) {
		return fmt.Errorf("%w: %s", ctx.Err(), context.Cause(ctx).Error())
	}
	return err
}

// contextError is ctx.Err with the cause, if there is one besides.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return context.Cause(ctx)
}

func (c *Conn) notifyLocked() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
