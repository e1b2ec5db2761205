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

// Options configures a Server. Stack and Allow are required.
type Options struct {
	Stack     stack.Stack // accepts sources; the caller closes it
	NextStack stack.Stack // dials destinations, if not Stack; the caller closes it

	// Allow lists the destinations that the router relays to.
	Allow []Rule

	// With TLS, a source must show a certificate that it trusts, and the stream
	// runs inside TLS as far as the router. With Keyring, it must prove one of those keys.
	TLS     *mtls.Credentials
	Keyring *cephx.Keyring

	// Buffers is the size of the pool: 1024 by default.
	Buffers int
	// BufferSize is the most bytes in one buffer: 256 KiB by default, and at least 4 KiB.
	BufferSize int
	// PeerBufferCredits is how many buffers one source peer may hold over all
	// its streams, both ways: 32 by default, or Buffers if that is less.
	PeerBufferCredits int

	// MaxStreams is how many streams may be open: 16,384 by default, and
	// half of that from one IP address. More are refused.
	MaxStreams int
	// MaxHandshakes is how many sockets may have yet to name a destination:
	// 1024 by default. One more closes the oldest.
	MaxHandshakes int
	// HandshakeTimeout is how long each has to do so: 10 s by default.
	HandshakeTimeout time.Duration

	Counters *perfcounters.Registry
	Logger   *slog.Logger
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
