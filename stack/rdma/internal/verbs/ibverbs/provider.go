// Package ibverbs drives real RDMA devices through libibverbs, which it loads
// at run time: building needs no RDMA headers, and a host without the library
// runs the same binary.
package ibverbs

import (
	"fmt"
	"net/netip"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Config fixes parts of the choice that each connection otherwise makes from
// its local address.
type Config struct {
	Device   string // "" to choose
	Port     int    // 0 to choose
	GIDIndex int    // -1 to choose

	Workers int // how many may each open a device, and so share the memlock limit; 0 for one
}

type provider struct {
	lib     *library
	chooser *discovery.Chooser
	forced  bool // a device was asked for by name
	workers int
}

// New checks that a connection could be made under c. Its error matches
// [verbs.ErrNoDevice] if the host offers nothing to run on, but not if it only
// lacks what c asks for: that is a mistake, and no other provider should hide it.
func New(c Config) (verbs.Provider, error) {
	forced := discovery.Forced{Device: c.Device, Port: c.Port}
	if c.GIDIndex >= 0 {
		forced.GIDIndex = &c.GIDIndex
	}
	p := &provider{forced: c.Device != "", workers: c.Workers}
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
	if p.lib, err = load(libraryFile); err != nil {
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
			_, results[port.Device] = l.probe(port.Device, port.Number)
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
	return verbs.Path{
		Device:   choice.Port.Device,
		Port:     uint8(choice.Port.Number),
		GIDIndex: choice.GID.Index,
		Reason:   choice.String(),
	}, nil
}

func (p *provider) Open(device string) (verbs.Device, error) {
	d, err := p.lib.open(device, p.workers)
	if err != nil {
		return nil, fmt.Errorf("ibverbs: %w", err)
	}
	return d, nil
}

func (p *provider) absent(cause error) error {
	err := fmt.Errorf("ibverbs: %w", cause)
	if p.forced {
		return err
	}
	return noDeviceError{err}
}

// A noDeviceError matches verbs.ErrNoDevice without repeating its words.
type noDeviceError struct{ error }

func (e noDeviceError) Unwrap() []error { return []error{e.error, verbs.ErrNoDevice} }

const libraryFile = "libibverbs.so.1"

// Abilities is what only an open device can tell about a port.
type Abilities struct {
	MTU     int
	Windows bool // it can confine exported memory to one peer
}

// Probe opens a device for a moment, as a connection would.
func Probe(device string, port int) (Abilities, error) {
	lib, err := load(libraryFile)
	if err != nil {
		return Abilities{}, err
	}
	return lib.probe(device, port)
}
