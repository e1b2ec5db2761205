// Package rdma is the RDMA stack: byte streams on reliable queue pairs, with
// credit flow control, and RDMA READ for large pieces.
//
// It runs on real devices through libibverbs, or on shared memory between the
// processes of one host. Addresses are those of TCP, which sets each connection
// up and then stays open only to tell of the peer's death.
//
// This package holds the locks and goroutines, and drives the parts under
// internal: stream is a connection's state, chunk its memory, poll the completion
// queue, setup the handshakes and proof the trial of a new path.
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

// closeGrace is how long Stack.Close lets sockets deliver what was written.
const closeGrace = time.Second

var errStackClosed = fmt.Errorf("rdma: stack is closed: %w", net.ErrClosed)

// A Stack makes sockets on queue pairs. It is a [stack.Stack] and a [stack.Diagnoser].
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

// New returns a Stack. It fails on a bad option, on a device, port or GID that
// is forced and wrong, and, without Fallback, if no provider is usable.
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

// Close ends the stack's listeners and sockets. Sockets get up to a second to
// deliver what was written to them. Buffers that were lent stay readable.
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

// beginTask counts a task that Close must wait for, unless Close has begun.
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
