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

// A Conn is one session with a peer. A lossy Conn ends when its socket fails. A lossless
// one reconnects, but ends if the peer's process restarts. Its methods are safe for
// concurrent use.
type Conn struct {
	// A Conn drives the passive parts under internal/. Its work is divided into three
	// roles, each held by one goroutine at a time: reading the socket (read.go), writing
	// it (write.go), and running the Handler (handle.go). A role goes to a goroutine that
	// is already running where it can, since a handoff doubles a short round trip.
	// settle.go has the locking pattern.
	//
	// The fields of this group never change.
	m              *Messenger
	worker         *worker
	id             uint64           // identifies the Conn in stall reports; see follow.go
	session        *connect.Session // nil if lossy, since that is never resumed
	policy         Policy
	peer           Peer
	lossless       bool
	windows        bool // the peer uses flow-control windows; Ceph and the first release do not
	peerMaxMessage int
	contexts       contexts

	secure, sumsData atomic.Bool   // of the latest socket
	peerDepth        atomic.Uint32 // see deepenLocked
	handled          *Message      // reused for each run of the Handler; owned by the handling role, and nil while idle
	task             inline.Task   // work to run after the Handler returns; owned by the handling role

	mu         sync.Mutex // guards the rest, and the link's ReadState and WriteState
	out        outbox.Outbox
	in         inbox.Inbox
	link       *link.Link // nil between sockets
	inline     *link.Link // the link whose reader is running the Handler, until another goroutine takes over reading
	passes     int        // how many such takeovers there have been
	remoteAddr net.Addr
	credential *handshake.Credential // of the latest socket; nil without cephx
	carried    int32                 // sockets that carried anything before they failed
	resting    bool                  // idle, so the patrol skips it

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
	holdingBack    bool // the peer had to wait for receive space when we last looked
	told, peers    bool // our Handler is blocked on the peer, as we told it; its Handler is blocked on us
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

// Peer describes the other end. It does not change when the Conn reconnects.
func (c *Conn) Peer() Peer { return c.peer }

// Lossless reports whether the Conn reconnects and resends after a socket failure. The
// listener's Policy decides that; see [Delivery].
func (c *Conn) Lossless() bool { return c.lossless }

// Context returns a context that is cancelled when the Conn ends. Its cause is [Conn.Err].
func (c *Conn) Context() context.Context { return c.contexts.conn }

// Err returns nil while the Conn is open or reconnecting. After that it returns why the
// Conn ended, as an error that also matches [net.ErrClosed].
func (c *Conn) Err() error { return context.Cause(c.contexts.conn) }

// RemoteAddr returns the remote address of the most recent socket. It can change at a reconnect.
func (c *Conn) RemoteAddr() net.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remoteAddr
}

// Alloc returns a buffer of n bytes for Message.Data, with undefined contents. Where it
// can, it returns memory that the socket sends without a copy, such as registered memory
// on RDMA. Otherwise, and in secure mode, the memory is from a pool on the heap.
//
// The caller must release the Buffer, and may do so as soon as Send returns. It must not
// write to the Buffer after sending it.
func (c *Conn) Alloc(n int) stack.Buffer {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l != nil && !l.Secure() { // plaintext must not lie in memory that the fabric can read
		if b, ok := l.Socket.Alloc(n); ok {
			return b
		}
	}
	if poison.Enabled {
		return poison.Alloc(n)
	}
	return c.m.pools.memory.Alloc(n)
}

// Close ends the Conn and discards received messages that the Handler has not started on.
// Open calls and blocked sends fail. It always returns nil.
//
// Close does not block. Messages already queued get up to 5 s to leave on the current
// socket, and there is no reconnect. Call [Conn.Flush] first to wait for them.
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
