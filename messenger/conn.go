package messenger

import (
	"context"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
	"github.com/asyncmsgr/msgr/messenger/internal/poison"
	"github.com/asyncmsgr/msgr/stack"
)

// A Conn is one session with a peer. A lossless one outlives its sockets, but
// never the peer's process. Its methods are safe for concurrent use.
type Conn struct {
	// These never change.
	m              *Messenger
	worker         *worker
	id             uint64           // in stories
	session        *connect.Session // nil if lossy, since that is never resumed
	policy         Policy
	peer           Peer
	lossless       bool
	windows        bool // the peer keeps to windows, as we do
	peerMaxMessage int
	contexts       contexts

	secure, sumsData atomic.Bool   // of the latest socket
	peerDepth        atomic.Uint32 // see deepenLocked
	handled          *Message      // what the Handler is given; the handling role's own, and nil at rest
	task             inline.Task   // what the Handler left for after its return; the handling role's own

	mu         sync.Mutex // guards the rest, and the link's two states
	out        outbox.Outbox
	in         inbox.Inbox
	link       *link.Link // nil between sockets
	inline     *link.Link // the link whose reader is in the Handler, until it passes the reading on
	passes     int        // how often a reader has done that
	remoteAddr net.Addr
	credential *handshake.Credential // of the latest socket; nil without cephx
	carried    int32                 // sockets that carried anything before they failed
	resting    bool                  // the patrol passes over it

	waits   waits
	watch   watchState
	flushes queue.List[flush]
	parting parting
	err     error // why it ended
	linger  *time.Timer

	holder  inline.Holder // nil unless package rpc serves the Conn
	trail   *trail
	intake  intake
	health  health.Monitor
	sampler struct{ queue, write, ack, handler, call clock.Sampler }
}

// waits counts the goroutines in Send and Flush. The inbox counts those in Call.
type waits struct {
	all, byHandler int32
	holdingBack    bool // the peer, as last counted
	told, peers    bool // that our handler is stuck in a wait for the peer; that the peer's is
}

func (m *Messenger) newConn(o *connect.Opening, policy Policy) *Conn {
	c := &Conn{
		m: m, id: newConnID(), policy: policy, peer: Peer(o.Peer), lossless: o.Lossless,
		windows: o.Shaken.Windows, peerMaxMessage: math.MaxInt,
	}
	if c.lossless {
		c.session = o.Session
	}
	if c.windows {
		c.peerMaxMessage = int(min(o.Terms.MaxMessage, math.MaxInt32))
	}
	c.contexts.init(c)
	c.out.Init(outbox.Config{
		Clock: &m.clock, Store: &m.pools.sends, Budget: &m.sendBudget, Holder: (*endpoint)(c),
		Lossless: c.lossless, Ranked: policy.ByPriority, Windows: c.windows, Window: o.Terms.Window,
	})
	c.in.Init(inbox.Config{
		Budget: &m.recvBudget, Holder: (*endpoint)(c), Limit: policy.RecvBytes, MaxMessage: policy.MaxMessage, Ranked: policy.ByPriority,
	})
	return c
}

// Peer says who is at the other end.
func (c *Conn) Peer() Peer { return c.peer }

// Lossless reports whether the Conn reconnects and replays, as the listener decided.
func (c *Conn) Lossless() bool { return c.lossless }

// Context ends with the Conn, and has Err as its cause.
func (c *Conn) Context() context.Context { return c.contexts.conn }

// Err returns why the Conn ended, or nil if it has not.
func (c *Conn) Err() error { return context.Cause(c.contexts.conn) }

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
	if l != nil && !l.Secure() { // plain text stays out of the fabric's reach
		if b, ok := l.Socket.Alloc(n); ok {
			return b
		}
	}
	if poison.Enabled {
		return poison.Alloc(n)
	}
	return c.m.pools.memory.Alloc(n)
}

// Close ends the Conn, and drops the messages that wait for the Handler.
// It does not wait: what Send has queued gets a few seconds to leave on the
// present socket. To know that it arrived, call Flush first.
func (c *Conn) Close() error {
	c.close(errClosedHere, linger)
	return nil
}

func (c *Conn) close(cause error, within time.Duration) {
	var fx effects
	c.mu.Lock()
	c.dropWaitingLocked()
	c.endLocked(cause)
	c.contexts.endWork(c.err)
	if c.link != nil && within < linger {
		c.linger.Reset(within)
	}
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
}
