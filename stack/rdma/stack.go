// Package rdma implements [stack.Stack] over RDMA: reliable byte streams on connected
// queue pairs. It runs on InfiniBand, RoCE and iWARP devices through libibverbs, or on
// shared memory between processes on one host. It corresponds to Ceph's
// ms_type=async+rdma.
//
// Addresses are ordinary TCP addresses. A TCP connection carries the handshake, and
// then stays open, unused, so that each end notices when the other dies. The device,
// port and GID are chosen from that connection's local address.
//
// Data travels in two ways. Small buffers are copied into chunks, which are fixed-size
// pieces of registered memory, and sent with RDMA SEND. For a buffer larger than
// [Options.InlineThreshold] the sender sends only an offer, which says where the bytes
// are, and the receiver fetches them with RDMA READ. A buffer from the socket's Alloc
// method is offered in place; any other is first copied to memory that the peer can
// read.
//
// Flow control uses credits. A credit stands for one receive that the peer has posted.
// Each chunk or offer spends one, and the peer returns it once its application has
// read the data. The credits of a connection are its window, which starts small and
// grows with the traffic up to [Options.PeerCredits]. A peer that stops reading
// therefore blocks only its own connection.
//
// Connections are divided among workers, each with its own completion queue, chunk
// pools and credits, so that they scale across cores.
package rdma

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/internal/ratelog"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

// This package holds the locks and goroutines, and drives the passive parts under
// internal: stream is a connection's state, chunk its memory, poll the completion
// queue, setup the handshakes, and proof the test of a new path.

// closeGrace is how long Stack.Close lets sockets deliver what was written.
const closeGrace = time.Second

var errStackClosed = fmt.Errorf("rdma: stack is closed: %w", net.ErrClosed)

// A Stack is a [stack.Stack] that uses RDMA, and a [stack.Diagnoser]. It is safe for
// concurrent use.
type Stack struct {
	options   Options // effective
	log       *slog.Logger
	warnings  ratelog.Limiter
	providers []provider
	tcp       stack.Stack
	setup     setup.Config
	clock     clock.Clock
	workers   []*worker
	budgets   map[string]*chunk.Budget // by provider

	counters *meter.Counters // the first worker's, for what happens before a connection has one
	marks    meter.Marks
	sections []*perfcounters.Registration
	ports    portCounters

	closing  context.Context // ends when Close begins
	shutDown context.CancelFunc
	closed   func() error
	tasks    sync.WaitGroup // dials, listeners and sockets
	watchdog watchdog

	opening sync.Mutex // lets one device be opened at a time; taken before mu

	mu        sync.Mutex // guards the rest; no other lock is taken under it
	devices   map[deviceKey]*device
	sockets   map[*socket]struct{} // until closed and torn down
	listeners map[*listener]struct{}
	timeouts  []*TimeoutError
	announced map[string]struct{} // choices that were logged
}

// New returns a Stack, which the caller must close. Devices are opened later, when
// connections need them.
//
// New fails if an option is invalid, if the options name a device, port or GID that
// cannot be used, or if no provider is usable and [Options.Fallback] is not set.
func New(o Options) (*Stack, error) { return newStack(o, findProviders) }

func newStack(asked Options, find func(Options) ([]provider, error)) (*Stack, error) {
	o, adjusted, err := asked.resolve()
	if err != nil {
		return nil, err
	}
	providers, err := find(o)
	if err != nil {
		return nil, err
	}
	for _, a := range adjusted {
		o.Logger.Warn("rdma: option adjusted", "option", a.option, "asked", a.asked, "used", a.used, "rule", a.rule)
	}
	if o.ConcurrentSends < o.PeerCredits {
		o.Logger.Warn("rdma: ms_async_rdma_concurrent_sends is below ms_async_rdma_peer_credits, which may cost throughput",
			"concurrent_sends", o.ConcurrentSends, "peer_credits", o.PeerCredits)
	}
	st := &Stack{
		options: o, log: o.Logger, providers: providers,
		tcp:   posix.New(posix.Options{Polling: o.Polling, LocalAddr: o.LocalAddr, NoIPv4: o.NoIPv4, NoIPv6: o.NoIPv6}),
		clock: clock.New(), budgets: make(map[string]*chunk.Budget),
		devices: make(map[deviceKey]*device), sockets: make(map[*socket]struct{}),
		listeners: make(map[*listener]struct{}), announced: make(map[string]struct{}),
	}
	st.closing, st.shutDown = context.WithCancel(context.Background())
	st.closed = sync.OnceValue(st.close)
	st.setup = setup.Config{
		Ceph: o.Dialect == DialectCeph, Fallback: o.Fallback, Window: o.PeerCredits, Timeout: o.HandshakeTimeout, NewEnd: st.newEnd,
	}
	for _, p := range providers {
		st.setup.Providers = append(st.setup.Providers, p.name)
		st.budgets[p.name] = new(chunk.Budget)
	}
	for i := range o.Workers {
		st.workers = append(st.workers, newWorker(i, &o))
	}
	st.counters = &st.workers[0].counters
	st.startWatchdog()
	for _, section := range st.counterSections() {
		registration, err := o.Counters.Add(section)
		if err != nil {
			return nil, errors.Join(err, st.Close())
		}
		st.sections = append(st.sections, registration)
	}
	return st, nil
}

// Close closes the Stack's listeners and sockets, and waits for its goroutines to
// exit. Sockets get up to a second to deliver what was already written. Buffers that
// the application still holds stay valid until they are released. Close may be called
// more than once.
func (st *Stack) Close() error { return st.closed() }

func (st *Stack) close() error {
	st.mu.Lock()
	st.shutDown()
	listeners := slices.Collect(maps.Keys(st.listeners))
	st.mu.Unlock()
	for _, l := range listeners {
		l.Close()
	}
	sockets := st.allSockets()
	for _, s := range sockets {
		s.Close()
	}
	impatience := time.AfterFunc(closeGrace, func() {
		for _, s := range sockets {
			s.fail(errStackClosed)
		}
	})
	st.tasks.Wait()
	impatience.Stop()
	st.stopWatchdog()
	for _, d := range st.openDevices() {
		st.retireDevice(d)
	}
	for _, section := range st.sections {
		section.Remove()
	}
	st.ports.remove()
	return st.tcp.Close()
}

// beginTask adds a task for Close to wait for, and calls register under the lock. It
// fails once Close has begun.
func (st *Stack) beginTask(register func()) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closing.Err() != nil {
		return errStackClosed
	}
	st.tasks.Add(1)
	register()
	return nil
}

func (st *Stack) forget(s *socket) {
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.sockets, s)
}

func (st *Stack) allSockets() []*socket {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.Collect(maps.Keys(st.sockets))
}

// eachSocket calls f with a snapshot of each socket.
func (st *Stack) eachSocket(f func(*socket, *stream.Snapshot)) {
	for _, s := range st.allSockets() {
		f(s, new(s.snapshot()))
	}
}
