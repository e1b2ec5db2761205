package messenger

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/asyncmsgr/msgr/internal/workers"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

// Options configures a Messenger. The zero value is a lossy client over TCP,
// and a zero field takes the default in its comment.
type Options struct {
	// Name is the Ceph entity to be, as TYPE.ID with a type of mon, mds, osd,
	// mgr or client: "client.admin". With a keyring, it picks the key to dial with.
	Name string

	// Stack carries the bytes: TCP. The caller closes it, after the Messenger.
	Stack stack.Stack

	// Advertise is the HOST:PORT that other [LosslessPeer]s dial to reach us,
	// if that is not the first address listened on. A name is resolved at each Dial.
	Advertise string

	// Handler gets every message but the replies to Call. Without one they are dropped.
	Handler Handler

	// OnEvent is told what becomes of each Conn. It runs as the Handler does,
	// in order with that Conn's messages.
	OnEvent func(ctx context.Context, c *Conn, e Event)

	// Policy gives the rules for a Conn, before it is dialled or accepted: the zero Policy.
	Policy func(Peer) Policy

	// Admit is asked about each peer that dials us for a new Conn, after its
	// authentication and before Policy. An error refuses the peer, whose Dial
	// then fails with [ErrAuth] and the error's text; or with [ErrDraining], if the error matches that.
	Admit func(Peer) error

	// Findings gives the program's own stalls, which Diagnose, the log and the
	// history then show too. It is called several times a second, from any goroutine.
	Findings func() []stack.Finding

	// ShareStalls (ms_share_stalls) says which peers are told why their requests
	// wait, and for whom: [ShareTrusted]. They learn the names and addresses of our other peers.
	ShareStalls Sharing

	Security Security

	// Counters is where the Messenger publishes its counters, until Close.
	Counters *perfcounters.Registry

	// Logger gets what no caller can be told: slog.Default(). Traffic never
	// waits for it; if it falls far behind, lines are dropped and counted.
	Logger *slog.Logger

	// HandshakeTimeout bounds a Dial, and each accepted socket's handshake: 10 s.
	HandshakeTimeout time.Duration

	// MaxHandshakes is how many accepted sockets may be in their handshake: 1024.
	// One more evicts the oldest, so silent sockets keep no real peer out.
	MaxHandshakes int

	// MaxConns is the number of Conns at which new peers are refused: 65536.
	// First, though, a lossless session whose peer has been away for 5 s gives way.
	MaxConns int

	// TotalSendBytes and TotalRecvBytes bound Policy.SendBytes and
	// Policy.RecvBytes over all Conns: 1 GiB each. Each Conn's first 128 KiB of
	// requests and of replies are not counted. A quarter is kept for Conns that
	// have no other message queued, and those are served in turn.
	TotalSendBytes, TotalRecvBytes int

	// Workers (ms_async_op_threads) is how many groups the Conns are kept in, so that
	// many cores do not contend for one set of counters: one for every four of
	// GOMAXPROCS, from 1 to 16. It does not limit how many Handlers run at once.
	Workers int

	// A lossless Conn redials at once, and then after pauses that double
	// from InitialBackoff, 20 ms, to MaxBackoff, 5 s.
	InitialBackoff, MaxBackoff time.Duration

	Faults Faults
}

func (o *Options) applyDefaults() error {
	o.Name = cmp.Or(o.Name, "client.admin")
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.ShareStalls = cmp.Or(o.ShareStalls, ShareTrusted); o.ShareStalls != ShareTrusted && o.ShareStalls != ShareAll && o.ShareStalls != ShareNone {
		return fmt.Errorf("Options.ShareStalls is %q; use trusted, all or none", o.ShareStalls)
	}
	if o.Workers > workers.Most {
		return fmt.Errorf("Options.Workers is %d; use 1 to %d, or 0 for the default", o.Workers, workers.Most)
	}
	return cmp.Or(
		orDefault("Options.Workers", &o.Workers, workers.Default()),
		orDefault("Options.HandshakeTimeout", &o.HandshakeTimeout, 10*time.Second),
		orDefault("Options.MaxHandshakes", &o.MaxHandshakes, 1024),
		orDefault("Options.MaxConns", &o.MaxConns, 65536),
		orDefault("Options.TotalSendBytes", &o.TotalSendBytes, 1<<30),
		orDefault("Options.TotalRecvBytes", &o.TotalRecvBytes, 1<<30),
		orDefault("Options.InitialBackoff", &o.InitialBackoff, 20*time.Millisecond),
		orDefault("Options.MaxBackoff", &o.MaxBackoff, 5*time.Second),
	)
}

func orDefault[T int | time.Duration](name string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("%s is %v; give a positive value, or 0 for the default of %v", name, *value, fallback)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}
