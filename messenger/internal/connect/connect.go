// Package connect matches sockets to sessions. It listens, dials and redials, runs the
// handshakes, resolves simultaneous dials, and keeps the index of sessions that can be
// resumed.
//
// After package handshake has authenticated a socket, the dialer asks for a new session
// with CLIENT_IDENT, or resumes one with SESSION_RECONNECT. Two LosslessPeers may dial
// each other at once. Each records a claim on the other's address first; the dial from the
// lower address wins, and the other is answered with WAIT.
//
// The package sees a Conn only as an [Endpoint]. Its one lock, Connector.mu, makes the
// choice of a session for a socket atomic. It is taken before a Conn's lock, and never on
// the data path. A Conn reports a change by calling [Session.Sync], which reads the Conn's
// current state, so such calls may come late or in any order.
package connect

import (
	"cmp"
	"container/list"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A Host is the Messenger, as a Connector needs it.
type Host interface {
	// Plan asks the application about a peer. It is called with no lock held. If the error
	// is a *Refusal, it is sent to the dialer.
	Plan(ctx context.Context, peer Peer) (Plan, error)

	// Full returns an error if a new peer can be accepted only by evicting another.
	Full() error

	// Wrap returns the socket to use in place of one that the stack made.
	Wrap(stack.Socket) stack.Socket

	CountHandshakes(delta int64)

	// HandshakeFailed is told the remote address of an accepted socket, and nil for a dialled one.
	HandshakeFailed(from net.Addr, err error)
}

// A Plan is what we want of a session with one peer.
type Plan struct {
	Lossless, Shared bool
	Terms            msgr2.Terms

	// Open makes the Conn, and gives it its first socket. It must not block.
	Open func(*Opening) (Endpoint, error)
}

// An Opening is a new session.
type Opening struct {
	Attachment
	Session  *Session
	Peer     Peer
	Lossless bool
	Terms    msgr2.Terms // the peer's
	Replaces bool        // another session has just ended in its favour
}

// An Attachment is a socket for a session.
type Attachment struct {
	Socket  stack.Socket
	Shaken  *handshake.Result
	Answer  *Answer // if not nil, it must be written first
	PeerHas uint64  // the last of our frames that the peer has received
}

// An Answer is the last frame of a handshake.
type Answer struct {
	Tag     msgr2.Tag
	Payload []byte
}

// An Endpoint is a Conn, as its Session needs it. The methods are called under
// Connector.mu, and must not block.
type Endpoint interface {
	Status() Status

	// Attach gives the Conn a socket in place of any that it has. It reports false if the Conn has ended.
	Attach(*Attachment) bool

	// Reset ends the Conn because the peer has lost the session.
	Reset(why string)

	// Evict ends the Conn if it has been without a socket for long enough.
	Evict() bool

	// Probe asks the peer for a sign of life, which raises Status.Answers.
	Probe()

	NoteFault(error)
}

// A Status is the state of a Conn.
type Status struct {
	Ended, Linked   bool
	HasOutput       bool
	Received, Acked uint64
	Answers         uint64 // acks and echoes on the present socket
	Carried         int    // how many of its sockets carried anything before they failed
}

// A Peer has the fields of messenger.Peer, which this package cannot import.
type Peer struct {
	Addr          string
	Dialed        bool
	Entity        string
	Identity      string
	Type          string
	ID            string
	Number        int64
	Features      uint64
	WantsLossless bool
}

func (p Peer) String() string {
	switch {
	case p.Entity != "":
		return p.Entity
	case p.Identity != "":
		return p.Identity
	case p.Number < 0 || p.ID != "" && p.ID != "admin": // the default name tells less than a global id
		return p.Type + "." + cmp.Or(p.ID, "?")
	}
	return p.Type + "." + strconv.FormatInt(p.Number, 10)
}

func describePeer(addr string, shaken *handshake.Result, id *msgr2.Ident) Peer {
	return Peer{
		Addr: addr, Entity: shaken.Entity, Identity: shaken.Identity, Type: denc.TypeName(shaken.PeerType), ID: id.Terms.ID, Number: id.Number,
		Features: id.Supported & msgr2.SupportedFeatures, WantsLossless: !id.Lossy,
	}
}

// Config is what a Connector works with.
type Config struct {
	Host       Host
	Life       context.Context // its end stops all work, and its cause says why
	Tasks      *sync.WaitGroup // counts the Connector's goroutines
	Clock      *clock.Clock
	Logger     *slog.Logger
	Stack      stack.Stack
	Handshaker *handshake.Handshaker
	Entity     denc.Entity
	Advertised string // HOST:PORT, or empty

	HandshakeTimeout           time.Duration
	MaxHandshakes              int
	InitialBackoff, MaxBackoff time.Duration
}

// A Connector makes the sessions of one Messenger. It is safe for concurrent use.
type Connector struct {
	Config
	globalSeq atomic.Uint64

	mu         sync.Mutex // guards the rest, and the Sessions
	closed     bool
	listeners  []stack.Listener
	handshakes list.List // of *pendingSocket, oldest first
	accepts    uint64    // sockets so far
	index      index
}

// New returns a Connector.
func New(config Config) *Connector {
	k := &Connector{Config: config, index: newIndex()}
	// Start from the wall clock: Ceph and the first release would mistake a restarted
	// process with a lower number for a stale socket.
	k.globalSeq.Store(uint64(time.Now().UnixNano()))
	return k
}

// number is what we call ourselves in IDENT.
func (k *Connector) number() int64 {
	if n, err := strconv.ParseInt(k.Entity.ID, 10, 64); err == nil {
		return n
	}
	return -1
}

func (k *Connector) ident(addr denc.Addr, lossless bool, cookie uint64, terms msgr2.Terms, shaken *handshake.Result) msgr2.Ident {
	id := msgr2.Ident{
		Addr: addr, Number: k.number(), GlobalSeq: k.globalSeq.Add(1),
		Supported: msgr2.SupportedFeatures, Required: msgr2.RequiredFeatures, Lossy: !lossless, Cookie: cookie,
	}
	if shaken.Windows {
		id.Terms = terms
	}
	return id
}

// newCookie never returns 0, which means none.
func newCookie() uint64 { return rand.Uint64() | 1 }

// bound returns a context that also ends with the Connector and after the handshake timeout.
func (k *Connector) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeoutCause(ctx, k.HandshakeTimeout,
		fmt.Errorf("no handshake within %v: %w", k.HandshakeTimeout, context.DeadlineExceeded))
	ctx, cancelFor := context.WithCancelCause(ctx)
	stop := context.AfterFunc(k.Life, func() { cancelFor(context.Cause(k.Life)) })
	return ctx, func() { stop(); cancel() }
}
