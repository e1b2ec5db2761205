// Package fake is a verbs provider for tests. It simulates hosts on a fabric in heap
// memory, where the race detector can see it. It injects device faults on demand, and
// records every violation of the verbs contract for [Host.Check].
//
// It behaves as awkwardly as a real card may: a request takes effect at some later
// Poll, memory is overwritten when it is posted or freed, and a closed queue pair's
// number is reused at once. It starts no goroutines, and works inside a synctest
// bubble.
package fake

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A Config describes a host's device. Zero values take the defaults.
type Config struct {
	MaxInline      int   // default 64; negative for none; never more than MaxSend
	MTU            int   // default 1024
	MaxDepth       int   // default 4096
	MaxReads       int   // default 4
	MaxCompletions int   // size of the completion queue; default 1<<20
	Pinnable       int64 // bytes that Alloc and Export may hold; default no limit

	Transports verbs.Transports // default RoCE v2
	NeedsGRH   bool
	PKeys      []uint16 // the partition table; default one full membership
	Subnet     byte     // ports with different numbers cannot reach each other

	NoWindows    bool // only a queue pair with a Domain of its own can Export
	NoExport     bool // Export fails with verbs.ErrNoExport
	DropReceives bool // a failed queue pair drops its receives without completions
}

// A Host is a [verbs.Provider] with one port on a fabric. Any number of stacks
// may share one; give each its own, from [Host.Peer], to aim a fault at it.
type Host struct {
	fabric *fabric
	config Config

	registration sync.RWMutex // locked by HoldRegistration
	registering  atomic.Int32 // calls that wait for it

	// Guarded by fabric.mu.
	devices []*device
	pinned  int64
	faults  faults
}

// A fabric joins hosts.
type fabric struct {
	mu        sync.Mutex // guards everything in the package that changes
	pairs     map[uint32]*queuePair
	runnable  []*queuePair // those whose send queues may be able to move
	regions   map[*verbs.Region]*region
	listeners map[uint16]*callListener
	serial    uint32 // the last key or PSN given out
	topQPN    uint32 // the highest number ever given out
	stats     Stats
	misuses   []error
}

// Stats describes a whole fabric.
type Stats struct {
	Devices, QueuePairs, Regions, Domains int // alive now
	Calls                                 int // the same for rdma_cm, with its listeners

	NotReady int // SENDs that found no receive posted
	Overruns int // posts beyond a queue's depth, and overflows of a completion queue

	Sends, Reads int // carried out
	ReusedQPNs   int // queue pairs that got the number of a closed one
}

// New returns a host with the default device, on a fabric of its own.
func New() *Host { return NewWith(Config{}) }

// NewWith is New with the given device.
func NewWith(config Config) *Host {
	f := &fabric{pairs: map[uint32]*queuePair{}, regions: map[*verbs.Region]*region{}, listeners: map[uint16]*callListener{}}
	return f.newHost(config)
}

// Peer returns another host on h's fabric.
func (h *Host) Peer(config Config) *Host { return h.fabric.newHost(config) }

func (f *fabric) newHost(c Config) *Host {
	c.MaxInline = max(cmp.Or(c.MaxInline, 64), 0)
	c.Transports = cmp.Or(c.Transports, verbs.RoCEv2)
	c.MTU = cmp.Or(c.MTU, 1024)
	c.MaxDepth = cmp.Or(c.MaxDepth, 4096)
	c.MaxReads = cmp.Or(c.MaxReads, 4)
	c.MaxCompletions = cmp.Or(c.MaxCompletions, 1<<20)
	return &Host{fabric: f, config: c}
}

// Name returns "fake".
func (*Host) Name() string { return "fake" }

// Choose returns port 1 of fake0, unless it is down.
func (h *Host) Choose(netip.Addr) (verbs.Path, error) {
	defer h.fabric.lock().Unlock()
	if err := h.faults.call(Choose); err != nil {
		return verbs.Path{}, err
	}
	if h.faults.portDown {
		return verbs.Path{}, fmt.Errorf("fake: the port is down: %w", verbs.ErrNoDevice)
	}
	return h.config.path(), nil
}

// Open returns a device with a completion queue of its own.
func (h *Host) Open(string) (verbs.Device, error) {
	defer h.fabric.lock().Unlock()
	if err := h.faults.call(Open); err != nil {
		return nil, err
	}
	d := &device{host: h, fabric: h.fabric, wake: make(chan struct{}, 1), events: make(chan verbs.Event, maxEvents)}
	h.devices = append(h.devices, d)
	h.fabric.stats.Devices++
	return d, nil
}

// Pinned returns the bytes that h has registered now.
func (h *Host) Pinned() int64 {
	defer h.fabric.lock().Unlock()
	return h.pinned
}

// Stats returns the counts of h's whole fabric.
func (h *Host) Stats() Stats {
	defer h.fabric.lock().Unlock()
	return h.fabric.stats
}

// Misuses returns the breaches of the verbs contract on h's fabric so far,
// overruns included, or nil.
func (h *Host) Misuses() error {
	defer h.fabric.lock().Unlock()
	return errors.Join(h.fabric.misuses...)
}

// Check is for the end of a test: it reports Misuses, and whatever is still
// alive on the fabric.
func (h *Host) Check() error {
	var leak error
	if s := h.Stats(); s.Devices+s.QueuePairs+s.Regions+s.Domains+s.Calls > 0 {
		leak = fmt.Errorf("fake: leaked %d devices, %d queue pairs, %d regions, %d domains and %d calls",
			s.Devices, s.QueuePairs, s.Regions, s.Domains, s.Calls)
	}
	return errors.Join(h.Misuses(), leak)
}

func (f *fabric) lock() *sync.Mutex {
	f.mu.Lock()
	return &f.mu
}

const maxMisuses = 20

// misuseLocked records a breach of the contract, and returns it.
func (f *fabric) misuseLocked(format string, args ...any) error {
	err := fmt.Errorf("fake: "+format, args...)
	if len(f.misuses) < maxMisuses {
		f.misuses = append(f.misuses, err)
	}
	return err
}
