// Package ibverbs is the verbs provider for real RDMA devices. It loads libibverbs and
// librdmacm at run time, so building needs no RDMA headers, and the same binary runs
// on hosts without them.
//
// Each open device has completion queues that are polled as one, and a protection
// domain that its queue pairs share. Exported memory is confined to one peer by a type
// 2 memory window or, on devices without them, by a protection domain of the
// connection's own. Event descriptors are waited on through the Go runtime's poller,
// so a waiting goroutine holds no thread. Capabilities are tested when a device is
// opened, because drivers misreport them.
package ibverbs

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Config overrides parts of the choice that each connection otherwise makes from its
// local address.
type Config struct {
	Device   string // "" to choose
	Port     int    // 0 to choose
	GIDIndex int    // -1 to choose
	PKey     uint16 // 0 to choose

	Library string // the file to load in place of libibverbs, for tests
}

type provider struct {
	lib     *library
	chooser *discovery.Chooser
	forced  discovery.Forced
	manager func() (verbs.Manager, error) // loads librdmacm at its first call
}

// New returns the provider, after checking that a connection could be made under c.
// The error matches [verbs.ErrNoDevice] if the host has nothing to run on. It does not
// match if the host merely lacks what c names, since falling back to another provider
// would hide that mistake.
func New(c Config) (verbs.Provider, error) {
	forced := discovery.Forced{Device: c.Device, Port: c.Port, PKey: c.PKey}
	if c.GIDIndex >= 0 {
		forced.GIDIndex = &c.GIDIndex
	}
	p := &provider{forced: forced}
	p.manager = sync.OnceValues(func() (verbs.Manager, error) { return loadManager(p.lib) })
	table, err := discovery.Scan()
	if err != nil {
		return nil, p.absent(err)
	}
	err = table.Check(forced)
	if err != nil && table.Check(discovery.Forced{}) == nil {
		return nil, fmt.Errorf("ibverbs: %w", err)
	}
	if err != nil {
		return nil, p.absent(err)
	}
	if p.lib, err = load(cmp.Or(c.Library, libraryFile)); err != nil {
		return nil, p.absent(err)
	}
	// A container sees the host's devices in sysfs, whether or not it may open them.
	table.Deny(p.lib.probeAll(table, c.Device))
	if err := table.Check(forced); err != nil {
		return nil, p.absent(err)
	}
	p.chooser = discovery.NewChooser(table, forced)
	return p, nil
}

// probeAll opens each active device, or only the one named, and returns the failures.
func (l *library) probeAll(table discovery.Table, only string) map[string]error {
	results := map[string]error{}
	for _, port := range table {
		if _, tried := results[port.Device]; !tried && port.Active() && (only == "" || port.Device == only) {
			results[port.Device] = l.tryOpen(port.Device)
		}
	}
	return results
}

func (*provider) Name() string { return "ibverbs" }

func (p *provider) Choose(local netip.Addr) (verbs.Path, error) {
	choice, err := p.chooser.Choose(local)
	if err != nil {
		return verbs.Path{}, p.absent(err)
	}
	return choice.Path(local, p.forced), nil
}

func (p *provider) Listen(addr netip.AddrPort) (verbs.CallListener, error) {
	m, err := p.manager()
	if err != nil {
		return nil, err
	}
	return m.Listen(addr)
}

func (p *provider) Resolve(ctx context.Context, local netip.Addr, remote netip.AddrPort) (verbs.Call, error) {
	m, err := p.manager()
	if err != nil {
		return nil, err
	}
	return m.Resolve(ctx, local, remote)
}

func (p *provider) Open(device string) (verbs.Device, error) {
	d, err := p.lib.open(device)
	if err != nil {
		return nil, fmt.Errorf("ibverbs: %w", err)
	}
	return d, nil
}

func (p *provider) absent(cause error) error {
	err := fmt.Errorf("ibverbs: %w", cause)
	if p.forced.Device != "" {
		return err
	}
	return noDeviceError{err}
}

// A noDeviceError matches verbs.ErrNoDevice without repeating its words.
type noDeviceError struct{ error }

func (e noDeviceError) Unwrap() []error { return []error{e.error, verbs.ErrNoDevice} }

const libraryFile = "libibverbs.so.1"

// Abilities is what opening a device reveals about a port. Inline size and windows are
// tested, not taken from the device's claims.
type Abilities struct {
	Vendor, Part uint32
	Firmware     string

	MTU, MaxInline, MaxReads int
	Windows                  bool // it can tie a key to one queue pair
}

// Probe opens a device for a moment, as a connection would.
func Probe(device string, port int) (Abilities, error) {
	lib, err := load(libraryFile)
	if err != nil {
		return Abilities{}, err
	}
	return lib.probe(device, port)
}
