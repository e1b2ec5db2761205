package messenger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/internal/ratelog"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/history"
	"github.com/asyncmsgr/msgr/messenger/internal/logqueue"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
)

// A Messenger dials and accepts connections, and owns the resulting Conns. Its methods are
// safe for concurrent use.
type Messenger struct {
	options   Options
	ownsStack bool
	clock     clock.Clock
	connector *connect.Connector
	published *perfcounters.Registration
	faults    atomic.Pointer[Faults] // nil if there are none

	log      *slog.Logger // Options.Logger, behind logQueue
	logQueue *logqueue.Queue
	warnings ratelog.Limiter

	incidents   history.Incidents
	dials       failedDials
	descriptors descriptorWatch
	asking      atomic.Bool                     // the patrol's call of Options.Findings is still running
	programSaid atomic.Pointer[[]stack.Finding] // what its last call returned

	ctx   context.Context // ends at Close
	stop  context.CancelCauseFunc
	tasks sync.WaitGroup // every goroutine of ours, except those in the application's callbacks

	counters               counters
	pools                  pools
	sendBudget, recvBudget flow.Budget
	workers                []*worker

	mu         sync.Mutex // guards the next three; no other lock is taken under it
	phase      phase
	conns      map[*Conn]time.Duration // until socket and Handler are done; the value is when the patrol next visits, or 0
	pastIntake intake                  // received by the Conns that are gone

	closeOnce sync.Once
}

// New returns a Messenger, or an error if an option is invalid. It opens no socket until
// Listen or Dial. The caller must call Close or Shutdown.
func New(options Options) (*Messenger, error) { return newMessenger(options, true) }

// newMessenger can turn off flow-control windows, which gives tests a peer that behaves like Ceph.
func newMessenger(options Options, windows bool) (*Messenger, error) {
	m := &Messenger{options: options, clock: clock.New(), conns: make(map[*Conn]time.Duration)}
	config, err := m.configure(windows)
	if err != nil {
		return nil, fmt.Errorf("messenger: %w", err)
	}
	o := &m.options
	if m.ownsStack = o.Stack == nil; m.ownsStack {
		o.Stack = posix.New(posix.Options{})
	}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	m.logQueue, m.log = logqueue.New(o.Logger)
	config.Host, config.Life, config.Tasks, config.Clock, config.Logger, config.Stack = host{m}, m.ctx, &m.tasks, &m.clock, m.log, o.Stack
	m.connector = connect.New(config)
	if damage := config.Handshaker.Damage; damage != nil {
		m.log.Warn("a pending key is not used", "error", damage)
	}

	m.sendBudget.Init(o.TotalSendBytes, m.counters.sendBudget.add)
	m.recvBudget.Init(o.TotalRecvBytes, m.counters.recvBudget.add)
	p := &m.pools
	p.sends.Memory, p.sends.Slack = &p.memory, &m.sendBudget.Slack
	p.arrivals.Memory, p.arrivals.Slack = &p.memory, &m.recvBudget.Slack
	p.links.Memory, p.links.Arrivals, p.links.Clock = &p.memory, &p.arrivals, &m.clock

	if m.faults.Load() != nil {
		m.noteFaults()
	}
	for _, w := range m.workers {
		m.tasks.Go(func() { w.watcher.run(m.ctx) })
	}
	m.tasks.Go(m.patrol)
	return m, nil
}

// configure does all of New that can fail.
func (m *Messenger) configure(windows bool) (config connect.Config, err error) {
	o := &m.options
	if err := o.applyDefaults(); err != nil {
		return config, err
	}
	config = connect.Config{
		HandshakeTimeout: o.HandshakeTimeout, MaxHandshakes: o.MaxHandshakes, InitialBackoff: o.InitialBackoff, MaxBackoff: o.MaxBackoff,
	}
	if config.Entity, err = denc.ParseEntity(o.Name); err != nil {
		return config, err
	}
	if _, err := netip.ParseAddrPort(o.Advertise); err != nil && o.Advertise != "" && !hostname.IsName(o.Advertise) {
		return config, fmt.Errorf("the address to advertise must be IP:PORT or NAME:PORT, not %q", o.Advertise)
	}
	config.Advertised = o.Advertise
	if config.Handshaker, err = o.Security.handshaker(o.Name, windows); err != nil {
		return config, err
	}
	if err := m.setFaults(o.Faults); err != nil {
		return config, err
	}
	for range o.Workers {
		m.workers = append(m.workers, &worker{watcher: watcher{wake: make(chan struct{}, 1)}})
	}
	m.published, err = o.Counters.Add(m.section())
	return config, err
}

var errTooManyConns = errors.New("too many connections")

func (m *Messenger) tooManyConns() error {
	return fmt.Errorf("%w: Options.MaxConns is %d; raise it (ms_max_connections), or dial later", errTooManyConns, m.options.MaxConns)
}

// adopt registers a new Conn, and reports whether a Shutdown has begun. A Conn that it
// replaces may still be registered, to deliver its last events, and does not count against
// MaxConns.
func (m *Messenger) adopt(c *Conn, replaces bool) (isDraining bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	others := len(m.conns)
	if replaces {
		others--
	}
	switch {
	case m.phase > draining || m.phase == draining && !c.peer.Dialed:
		return false, errMessengerClosed
	case !c.peer.Dialed && others >= m.options.MaxConns:
		return false, m.tooManyConns()
	}
	m.conns[c], c.worker = 0, m.leastBusyLocked()
	c.worker.conns++
	m.counters.createdConns.Inc()
	m.counters.activeConns.Add(1)
	return m.phase == draining, nil
}

// forget unregisters c. It is called under c's lock, possibly more than once.
func (m *Messenger) forget(c *Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.conns[c]; known {
		delete(m.conns, c)
		m.pastIntake.add(c.intake)
		c.worker.conns--
	}
}

func (m *Messenger) allConns() []*Conn {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.connsLocked()
}

func (m *Messenger) connsLocked() []*Conn {
	return slices.AppendSeq(make([]*Conn, 0, len(m.conns)), maps.Keys(m.conns))
}

// startTask counts a Dial, which Close must wait for. It reports false if it is too late for one.
func (m *Messenger) startTask() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.phase <= draining {
		m.tasks.Add(1)
	}
	return m.phase <= draining
}

// warn logs at most one line of a kind every few seconds.
func (m *Messenger) warn(kind, msg string, attrs ...any) { m.warnings.Warn(m.log, kind, msg, attrs...) }
