// Package messenger exchanges ordered messages with peers, over any stack, in
// Ceph's msgr2 protocol.
//
// # The promise
//
// Within one lossless [Conn], messages reach the [Handler] in order, with no
// duplicate or gap, across any number of reconnects. A peer's restart ends the
// Conn with [ErrPeerReset]; nothing is replayed into a new session. When a Conn
// ends, a message that was not acknowledged may or may not have arrived. An
// acknowledgement means received, not handled.
//
// A lossy Conn keeps the same order, and ends with its socket.
package messenger

import (
	"container/list"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/ratelog"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

// A Messenger dials, listens, and owns the Conns that come of both.
// Its methods are safe for concurrent use.
type Messenger struct {
	options    Options
	entity     denc.Entity
	advertised netip.AddrPort
	ownsStack  bool
	handshaker *handshake.Handshaker
	published  *perfcounters.Registration
	epoch      time.Time
	faults     atomic.Pointer[Faults] // nil if there are none

	ctx   context.Context // ends at Close
	stop  context.CancelFunc
	tasks sync.WaitGroup // all our work but the application's callbacks

	counters               counters
	pools                  pools
	sendBudget, recvBudget budget
	watcher                watcher
	warnings               ratelog.Limiter
	globalSeq              atomic.Uint64

	// deciding makes the choice of a session for a socket one step.
	// Locks are taken in the order deciding, Conn.mu, mu.
	deciding sync.Mutex

	mu         sync.Mutex
	closing    bool // no new listener or Conn
	listeners  []stack.Listener
	handshakes list.List          // of *pendingSocket, oldest first
	conns      map[*Conn]struct{} // until their socket and Handler are done too
	index      sessionIndex

	closeOnce sync.Once
}

// New returns a Messenger, which the caller must close.
func New(options Options) (*Messenger, error) {
	m := &Messenger{options: options, epoch: time.Now(), conns: make(map[*Conn]struct{}), index: newSessionIndex()}
	if err := m.configure(); err != nil {
		return nil, fmt.Errorf("messenger: %w", err)
	}
	if m.ownsStack = options.Stack == nil; m.ownsStack {
		m.options.Stack = posix.New(posix.Options{})
	}
	// A restarted process must not seem older than its last run.
	m.globalSeq.Store(uint64(m.epoch.UnixNano()))
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.watcher.wake = make(chan struct{}, 1)
	m.tasks.Go(func() { m.watcher.run(m.ctx) })
	m.tasks.Go(m.patrol)
	return m, nil
}

func (m *Messenger) configure() (err error) {
	o := &m.options
	if err := o.applyDefaults(); err != nil {
		return err
	}
	if m.entity, err = denc.ParseEntity(o.Name); err != nil {
		return err
	}
	if o.Advertise != "" {
		if m.advertised, err = netip.ParseAddrPort(o.Advertise); err != nil {
			return fmt.Errorf("the address to advertise must be IP:PORT: %w", err)
		}
	}
	if m.handshaker, err = o.Security.handshaker(o.Name); err != nil {
		return err
	}
	if err := m.setFaults(o.Faults); err != nil {
		return err
	}
	m.sendBudget.limit, m.recvBudget.limit = int64(o.TotalSendBytes), int64(o.TotalRecvBytes)
	m.published, err = o.Counters.Add(m.counters.section(&m.sendBudget, &m.recvBudget))
	return err
}

// now reads the monotonic clock. It is never 0, which stands for "not set".
func (m *Messenger) now() time.Duration { return time.Since(m.epoch) + 1 }

// number is what we call ourselves in IDENT.
func (m *Messenger) number() int64 {
	if n, err := strconv.ParseInt(m.entity.ID, 10, 64); err == nil {
		return n
	}
	return -1
}

func (m *Messenger) allConns() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.AppendSeq(make([]*Conn, 0, len(m.conns)), maps.Keys(m.conns))
}

// startTask counts work that Close must wait for, unless Close has begun.
func (m *Messenger) startTask() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closing {
		m.tasks.Add(1)
	}
	return !m.closing
}

// bound returns a context that also ends at Close and after the handshake timeout.
func (m *Messenger) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := m.options.HandshakeTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("no handshake within %v: %w", timeout, context.DeadlineExceeded))
	ctx, cancelFor := context.WithCancelCause(ctx)
	stop := context.AfterFunc(m.ctx, func() { cancelFor(errMessengerClosed) })
	return ctx, func() { stop(); cancel() }
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-wake:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
