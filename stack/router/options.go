package router

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/mtls"
)

// Options configures a [Server]. Stack and Allow are required.
type Options struct {
	// Stack accepts connections from sources. The Server does not close it.
	Stack stack.Stack

	// NextStack dials destinations. It defaults to Stack. The Server does not close it.
	NextStack stack.Stack

	// Allow lists the destinations that sources may reach. All others are refused.
	Allow []Rule

	// TLS, if set, requires each source to present a trusted certificate. The stream is
	// then encrypted between the source and the router.
	TLS *mtls.Credentials

	// Keyring, if set, requires each source to prove that it holds one of these keys. This
	// does not encrypt the stream. The keys are copied; see [Server.SetKeyring].
	Keyring *cephx.Keyring

	// Buffers is the number of relay buffers in the pool. It defaults to 1024.
	Buffers int

	// BufferSize is the size of each buffer in bytes. It defaults to 256 KiB, and must
	// be at least 4 KiB.
	BufferSize int

	// PeerBufferCredits is how many buffers one source may hold at once, across all
	// its streams and both directions. It defaults to 32, or to Buffers if that is
	// smaller, and must not exceed Buffers.
	PeerBufferCredits int

	// MaxStreams limits the open streams. One IP address may use at most half of them.
	// Further streams are refused. It defaults to 16,384.
	MaxStreams int

	// MaxHandshakes limits the connections that have yet to name a destination and
	// authenticate. At the limit, a new connection closes the oldest. It defaults to
	// 1024.
	MaxHandshakes int

	// HandshakeTimeout is how long a connection has to name a destination and
	// authenticate. It defaults to 10 s.
	HandshakeTimeout time.Duration

	// Counters, if set, is where the Server publishes its counters.
	Counters *perfcounters.Registry

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

func (o Options) withDefaults() (Options, error) {
	o.Allow = slices.Clone(o.Allow)
	o.Buffers = cmp.Or(o.Buffers, 1024)
	o.BufferSize = cmp.Or(o.BufferSize, 256<<10)
	o.PeerBufferCredits = cmp.Or(o.PeerBufferCredits, min(32, o.Buffers))
	o.MaxStreams = cmp.Or(o.MaxStreams, 16384)
	o.MaxHandshakes = cmp.Or(o.MaxHandshakes, 1024)
	o.HandshakeTimeout = cmp.Or(o.HandshakeTimeout, 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	switch {
	case o.Stack == nil:
		return o, errors.New("router: Options.Stack is not set")
	case len(o.Allow) == 0:
		return o, errors.New("router: the allow-list is empty; name the destinations that may be reached, as CIDR[:PORTS]")
	case min(o.Buffers, o.PeerBufferCredits, o.MaxStreams, o.MaxHandshakes) < 0 || o.HandshakeTimeout < 0:
		return o, fmt.Errorf("router: no limit may be negative: Buffers %d, PeerBufferCredits %d, MaxStreams %d, MaxHandshakes %d, HandshakeTimeout %v",
			o.Buffers, o.PeerBufferCredits, o.MaxStreams, o.MaxHandshakes, o.HandshakeTimeout)
	case o.BufferSize < reserveSize:
		return o, fmt.Errorf("router: a buffer size of %d bytes is too small; use at least %d", o.BufferSize, reserveSize)
	case o.PeerBufferCredits > o.Buffers:
		return o, fmt.Errorf("router: %d buffer credits for each peer exceed the pool of %d buffers; lower the one or raise the other",
			o.PeerBufferCredits, o.Buffers)
	}
	return o, nil
}
