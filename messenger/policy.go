package messenger

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
)

// A Delivery is what a Conn does when its socket breaks. The listener's
// decides between lossy and lossless, and Dial fails if it gets less than it asked for.
type Delivery int

const (
	// Lossy ends the Conn with its socket. It is Ceph's lossy_client for a
	// dialer, and stateless_server for a listener.
	Lossy Delivery = iota

	// Lossless keeps each message until the peer has it. The dialer reconnects,
	// and both ends replay. It is Ceph's lossless_client and stateful_server.
	Lossless

	// LosslessPeer is Lossless between two listeners, which share one Conn
	// whichever of them dials, even if both do at once. It is Ceph's
	// lossless_peer. A dialer is believed about the address it listens on.
	LosslessPeer
)

// A Policy holds the rules for one Conn. A zero field takes the default in its
// comment. Timeouts are checked about four times a second.
type Policy struct {
	Delivery Delivery

	// MaxMessage is the most bytes in a message's Front, Middle and Data
	// together: 256 MiB. A peer is told of it, and its larger messages fail
	// there. Ceph and the first release are not told, and one ends the Conn.
	MaxMessage int

	// SendBytes is how much may be unwritten or unacknowledged before Send
	// waits: 16 MiB. Reply, and Send from a Handler, wait at three times that.
	// The replies to Calls are counted apart from all other messages.
	SendBytes int

	// RecvBytes is how much may wait for the Handler before the peer is held back: 16 MiB.
	RecvBytes int

	// StallTimeout is how long the two Handlers may wait to send to each other
	// before the Conn ends, and how long a message may stop halfway before its
	// socket is dropped: 30 s.
	StallTimeout time.Duration

	// Keepalive is how long a socket may be quiet before the peer is asked for
	// a sign of life: 10 s, and twice that from then on. After three times that
	// without one, the socket is dropped.
	Keepalive time.Duration

	// SessionTimeout is how long a lossless Conn outlasts its socket: 2 minutes.
	SessionTimeout time.Duration

	// ByPriority lets a message pass those of a lower Priority: at this end's
	// Send, between the fragments of a large message, and before this end's
	// Handler. Order holds within one Priority, and the reply to a Call has at
	// least that of its request. Without it, messages are never reordered.
	ByPriority bool

	// AlignData makes the Data of each message received fit for O_DIRECT: every
	// piece starts at a multiple of 4 KiB in memory, and all but the last have
	// such a length. Large messages are read that way, and others are copied.
	AlignData bool
}

func (p *Policy) applyDefaults() error {
	if p.Delivery < Lossy || p.Delivery > LosslessPeer {
		return fmt.Errorf("Policy.Delivery is %d; use Lossy, Lossless or LosslessPeer", p.Delivery)
	}
	// The upper bounds are those of a segment's length and of our arithmetic.
	const mostBytes = math.MaxInt / 32
	p.MaxMessage, p.SendBytes, p.RecvBytes = min(p.MaxMessage, math.MaxInt32), min(p.SendBytes, mostBytes), min(p.RecvBytes, mostBytes)
	p.Keepalive = min(p.Keepalive, math.MaxInt64/(health.KeepalivesMissed+1))
	return cmp.Or(
		orDefault("Policy.MaxMessage", &p.MaxMessage, 256<<20),
		orDefault("Policy.SendBytes", &p.SendBytes, 16<<20),
		orDefault("Policy.RecvBytes", &p.RecvBytes, 16<<20),
		orDefault("Policy.StallTimeout", &p.StallTimeout, 30*time.Second),
		orDefault("Policy.Keepalive", &p.Keepalive, 10*time.Second),
		orDefault("Policy.SessionTimeout", &p.SessionTimeout, 2*time.Minute),
	)
}

// A Peer is the other end of a Conn. For a Policy asked before a Dial, only
// Addr and Dialed are set.
type Peer struct {
	// Addr is what we dialled, or else the address that the first socket came from.
	Addr   string `json:"addr"`
	Dialed bool   `json:"dialed"`

	// Entity is the name whose key a dialling peer proved, such as
	// "client.backup". It is empty without cephx, and for a peer that we dialled.
	Entity string `json:"entity"`

	// Identity is the name in the peer's certificate, whichever end dialled,
	// such as "spiffe://example.org/backup". It is empty without TLS.
	Identity string `json:"identity"`

	// The rest is what the peer says of itself.
	Type          string `json:"type"`   // such as "osd"
	ID            string `json:"id"`     // the rest of its name; empty for Ceph and the first release
	Number        int64  `json:"number"` // a rank, an OSD's id or a client's global id; -1 if it has none
	Features      uint64 `json:"features"`
	WantsLossless bool   `json:"wants_lossless"`
}

// String returns the Entity or the Identity if there is one, or else a name such as "osd.3".
func (p Peer) String() string { return connect.Peer(p).String() }
