// Package rails stripes one socket over all the links that two hosts share, and
// keeps it open when some of them fail. It wraps another stack.
//
// A rail is a pair of addresses in one subnet, with a socket of the wrapped
// stack between them. The dialer needs only one of the listener's addresses. It
// learns the others in the handshake, with a random token that lets it add a
// socket for each. A peer without rails gets the wrapped stack's socket as it is.
//
// The writer cuts the stream into numbered ranges, and gives each to the rail
// that will deliver it soonest. Small writes stay on one rail. The reader puts
// the ranges in order again, and a window bounds how many it may have to hold.
// The writer keeps each range until it is acknowledged. When a rail fails, or
// stays silent while another answers, its ranges are sent again on the others,
// and the dialer dials it until it is back.
package rails

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// Options configures a Stack.
type Options struct {
	// Rails are up to 16 of this host's addresses, each with its prefix
	// length, such as 10.1.0.5/24. [Subnet] finds the length.
	Rails []netip.Prefix

	// HandshakeTimeout is how long a listener's handshake may take. It defaults to 10 s.
	HandshakeTimeout time.Duration

	// MaxHandshakes limits a listener's concurrent handshakes. At the limit, the
	// oldest is aborted. It defaults to 1024.
	MaxHandshakes int

	// Counters, if set, gets a section for each rail.
	Counters *perfcounters.Registry

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// A Stack stripes each of its sockets over several sockets of another stack.
type Stack struct {
	under    stack.Stack
	options  Options
	epoch    time.Time
	buffers  stack.Pool
	counters map[netip.Addr]*counters // fixed by New
	tasks    sync.WaitGroup           // one for each socket that has not ended, and their goroutines

	mu      sync.Mutex // guards the rest; may be taken under a socket's lock
	closed  bool
	sockets map[*socket]struct{} // until they are closed and have ended
	tokens  map[wire.Token]*socket
	peers   map[string]peer // by the address that was dialled
}

var (
	_ stack.Stack     = (*Stack)(nil)
	_ stack.Diagnoser = (*Stack)(nil)

	errClosed = fmt.Errorf("rails: %w", net.ErrClosed)
)

// New returns a Stack on top of under. Closing it closes under.
// The bundled stacks dial each rail from its own address; any other leaves that to the routing table.
func New(under stack.Stack, options Options) (*Stack, error) {
	if err := checkRails(options.Rails); err != nil {
		return nil, fmt.Errorf("rails: %w", err)
	}
	options.Rails = slices.Clone(options.Rails)
	if options.Logger == nil {
		options.Logger = slog.Default()
	}
	st := &Stack{
		under: under, options: options, epoch: time.Now().Add(-time.Nanosecond), counters: map[netip.Addr]*counters{},
		sockets: map[*socket]struct{}{}, tokens: map[wire.Token]*socket{}, peers: map[string]peer{},
	}
	if err := st.publish(); err != nil {
		st.unpublish()
		return nil, fmt.Errorf("rails: %w", err)
	}
	return st, nil
}

// now returns the time since New. It is never 0, so 0 can mean "unset".
func (st *Stack) now() time.Duration { return time.Since(st.epoch) }

func (st *Stack) add(s *socket) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return errClosed
	}
	st.tasks.Add(1)
	if st.sockets[s] = struct{}{}; !s.dialer {
		st.tokens[s.token] = s
	}
	return nil
}

func (st *Stack) remove(s *socket) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if delete(st.sockets, s); !s.dialer {
		delete(st.tokens, s.token)
	}
}

func (st *Stack) allSockets() []*socket {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.Collect(maps.Keys(st.sockets))
}

// Close closes the stack's sockets and the wrapped stack. It waits up to a second
// for peers to acknowledge data that was already written.
func (st *Stack) Close() error {
	st.mu.Lock()
	st.closed = true
	st.mu.Unlock()
	patience, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	sockets := st.allSockets()
	for _, s := range sockets {
		s.Close()
	}
	for _, s := range sockets {
		select {
		case <-s.life.Done():
		case <-patience.Done():
			s.abort(errClosed)
		}
	}
	err := st.under.Close()
	st.tasks.Wait()
	st.unpublish()
	return err
}

// shake runs a handshake on plain, and closes plain if ctx ends first.
func shake(ctx context.Context, plain stack.Socket, talk func() error) error {
	stop := context.AfterFunc(ctx, func() { plain.Close() })
	err := talk()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}
