package messenger

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
)

// A Delivery says what a Conn does when its socket fails. The listener's Policy decides
// between lossy and lossless. Dial fails if it asks for lossless and the listener grants
// only lossy.
type Delivery int

const (
	// Lossy ends the Conn when its socket fails. It corresponds to Ceph's lossy_client for
	// a dialer, and stateless_server for a listener.
	Lossy Delivery = iota

	// Lossless keeps each message until the peer acknowledges it. After a socket failure
	// the dialer reconnects, and both ends resend what is missing. It corresponds to
	// Ceph's lossless_client and stateful_server.
	Lossless

	// LosslessPeer is Lossless between two Messengers that both listen. They share one
	// Conn whichever of them dials, even if both dial at once. The listening address that
	// a dialer claims is not verified. It corresponds to Ceph's lossless_peer.
	LosslessPeer
)

// A Policy holds the settings of one Conn. A zero field takes its default, and a negative
// one fails the connection. Timeouts are checked about four times a second.
type Policy struct {
	// Delivery defaults to [Lossy].
	Delivery Delivery

	// MaxMessage limits the total size of a message's Front, Middle and Data, in both
	// directions. It defaults to 256 MiB. A msgr peer learns the limit in the handshake,
	// so a larger message fails at its sender with [ErrTooLarge]. Ceph and the first
	// release of msgr do not, and a larger message from them ends the Conn.
	MaxMessage int

	// SendBytes is how many bytes may be unwritten or unacknowledged before Send blocks.
	// It defaults to 16 MiB. Reply, and a Send with a Handler's context, block only at
	// three times as much. Replies to calls are counted separately from all other
	// messages.
	SendBytes int

	// RecvBytes is how many bytes may be queued for the Handler before flow control blocks
	// the peer. It defaults to 16 MiB.
	RecvBytes int

	// StallTimeout bounds two kinds of stall. If the Handlers at both ends are blocked
	// sending to each other for this long, the Conn ends with [ErrStalled]. If the peer
	// stops for this long in the middle of a message, the socket is dropped. It defaults
	// to 30 s.
	StallTimeout time.Duration

	// Keepalive is how long a socket may be idle before a keepalive is sent. While it
	// stays idle, further ones follow at twice that interval. The socket is dropped if
	// nothing is heard from the peer for three times Keepalive. It defaults to 10 s.
	Keepalive time.Duration

	// SessionTimeout is how long a lossless Conn may be without a socket before it ends
	// with [ErrSessionExpired]. It defaults to 2 minutes.
	SessionTimeout time.Duration

	// ByPriority lets a message overtake those with a lower Message.Priority: in this
	// end's send queue, between the fragments of a large message, and in the queue for
	// this end's Handler. Messages of equal Priority stay in order, and the reply to a
	// call has at least the priority of its request. By default, messages are never
	// reordered.
	ByPriority bool

	// AlignData aligns the Data of received messages for O_DIRECT. Every piece starts on a
	// 4 KiB boundary in memory, and all but the last are a multiple of 4 KiB long. Large
	// messages are read directly into aligned memory, and others are copied.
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

// A Peer describes the other end of a Conn. Only Entity and Identity are authenticated.
// When Options.Policy is called for a Dial, only Addr and Dialed are set.
type Peer struct {
	// Addr is the address that we dialled if Dialed is true. Otherwise the peer dialled
	// us, and Addr is the source address of its first socket.
	Addr   string `json:"addr"`
	Dialed bool   `json:"dialed"`

	// Entity is the name that the peer authenticated as with cephx, such as
	// "client.backup". It is empty without cephx, and for a peer that we dialled.
	Entity string `json:"entity"`

	// Identity is the name in the peer's certificate, whichever end dialled,
	// such as "spiffe://example.org/backup". It is empty without TLS.
	Identity string `json:"identity"`

	// The remaining fields are the peer's own claims, and are not verified.
	Type          string `json:"type"`           // the TYPE of its name, such as "osd"
	ID            string `json:"id"`             // the ID of its name; empty for Ceph and the first release of msgr
	Number        int64  `json:"number"`         // a rank, an OSD's id or a client's global id; -1 if it has none
	Features      uint64 `json:"features"`       // the Ceph feature bits that both ends support
	WantsLossless bool   `json:"wants_lossless"` // it asked for, or granted, a lossless Conn
}

// String returns a name for logs: Entity or Identity if one is set, and otherwise the name
// that the peer claims, such as "osd.3".
func (p Peer) String() string { return connect.Peer(p).String() }
