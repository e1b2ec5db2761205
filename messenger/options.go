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

// Options configures a Messenger. The zero value is valid: it makes lossy, unauthenticated
// connections over TCP. A zero field takes its default, and a negative one is an error.
type Options struct {
	// Name is this process's name, in Ceph's form TYPE.ID, where TYPE is mon, mds, osd,
	// mgr or client. With a keyring, it selects the key to dial with. It defaults to
	// "client.admin".
	Name string

	// Stack is the transport. It defaults to TCP. If you set it, close it yourself, after
	// the Messenger.
	Stack stack.Stack

	// Advertise is the HOST:PORT at which other [LosslessPeer] messengers can dial this
	// one. It defaults to the first address listened on. A host name is resolved at each
	// Dial.
	Advertise string

	// Handler receives every message except replies to Call. If it is nil, those messages are dropped.
	Handler Handler

	// OnEvent, if set, is called when a Conn is accepted, reconnects or ends. It is
	// ordered with that Conn's messages, never runs concurrently with that Conn's Handler,
	// and may do whatever a [Handler] may.
	OnEvent func(ctx context.Context, c *Conn, e Event)

	// Policy returns the settings for a Conn that is about to be dialled or accepted. It
	// may be called concurrently, and the time it takes counts against HandshakeTimeout.
	// If it is nil, every Conn gets the zero Policy.
	Policy func(Peer) Policy

	// Admit, if set, decides whether to accept a peer that dials us for a new Conn. It is
	// called after authentication and before Policy, possibly concurrently, and not again
	// when a session reconnects.
	//
	// Returning an error refuses the peer. Its Dial fails with [ErrAuth] and the text of
	// the error, or with [ErrDraining] if the error matches that.
	Admit func(Peer) error

	// Findings, if set, reports the program's own stalls, which then appear in Diagnose,
	// the log and the history. It is called several times a second, and must be safe for
	// concurrent use.
	Findings func() []stack.Finding

	// ShareStalls (ms_share_stalls) selects the peers that are told why their requests are
	// stalled here. That reveals the names and addresses of the peers that we are waiting
	// for. It defaults to [ShareTrusted].
	ShareStalls Sharing

	// Security configures cephx authentication and encryption. Both default to off.
	Security Security

	// Counters, if set, is the registry in which the Messenger publishes its counters until Close.
	Counters *perfcounters.Registry

	// Logger receives problems that cannot be returned to a caller. It defaults to
	// slog.Default(). Traffic never waits for it: if it falls far behind, lines are
	// dropped and counted.
	Logger *slog.Logger

	// HandshakeTimeout bounds each Dial, and the handshake of each accepted socket. It
	// defaults to 10 s.
	HandshakeTimeout time.Duration

	// MaxHandshakes limits the accepted sockets that are still in their handshake. At the
	// limit a new socket evicts the oldest, so silent sockets cannot lock out real peers.
	// It defaults to 1024.
	MaxHandshakes int

	// MaxConns is the number of Conns at which new peers are refused. Dialled Conns count
	// towards it, but it never stops a Dial. At the limit, an accepted lossless Conn that
	// has been disconnected for 5 s is ended to make room. It defaults to 65536.
	MaxConns int

	// TotalSendBytes and TotalRecvBytes limit the memory in the send and receive queues of
	// all Conns together, as Policy.SendBytes and Policy.RecvBytes do for one. Each
	// defaults to 1 GiB.
	//
	// So that busy Conns cannot starve the others, the first 128 KiB of requests and of
	// replies on each Conn are not counted, and the last quarter of each total is reserved
	// for Conns with nothing else queued, which take turns.
	TotalSendBytes, TotalRecvBytes int

	// Workers (ms_async_op_threads) is the number of groups that Conns are spread over, so
	// that cores do not contend for one set of counters. It does not limit how many
	// Handlers run at once. It defaults to a quarter of GOMAXPROCS, between 1 and 16.
	Workers int

	// A lossless Conn whose socket fails redials at once, and then with exponential
	// backoff from InitialBackoff to MaxBackoff. They default to 20 ms and 5 s.
	InitialBackoff, MaxBackoff time.Duration

	// Faults injects failures, for tests. It defaults to none.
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
