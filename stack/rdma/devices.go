package rdma

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/ibverbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// A Host describes the RDMA hardware that this process can see. See [InspectHost].
type Host struct {
	// Usable reports whether connections can run on an RDMA device. If not, Problems
	// says why. Shared memory works either way.
	Usable bool `json:"usable"`

	Ports []HostPort `json:"ports"`

	// MemlockLimit is how many bytes the process may pin, or -1 if no limit applies.
	MemlockLimit int64 `json:"memlock_limit"`

	// Problems lists what prevents or slows RDMA, each as a sentence with advice.
	Problems []string `json:"problems"`
}

// A HostPort describes one port of an RDMA device.
type HostPort struct {
	Device string    `json:"device"`
	Port   int       `json:"port"`
	Fabric string    `json:"fabric"` // "InfiniBand", "RoCE", "iWARP" or "other"
	State  string    `json:"state"`  // "ACTIVE" if it can carry traffic
	Rate   string    `json:"rate"`
	LID    uint16    `json:"lid"` // 0 except on InfiniBand
	MTU    int       `json:"mtu"` // 0 if the device cannot be opened
	GIDs   []HostGID `json:"gids"`
	Card   *HostCard `json:"card"` // nil if the device cannot be opened
}

// A HostCard identifies a device, and gives the capabilities found by testing it.
type HostCard struct {
	Vendor   uint32 `json:"vendor"` // the vendor ID that the device reports
	Part     uint32 `json:"part"`   // the vendor's part ID
	Firmware string `json:"firmware"`

	MaxInline int  `json:"max_inline"` // the most bytes sent inline in a work request
	MaxReads  int  `json:"max_reads"`  // the most RDMA READs in flight on a queue pair
	Windows   bool `json:"windows"`    // whether it supports type 2 memory windows
}

// A HostGID is one entry in a port's GID table.
type HostGID struct {
	Index   int        `json:"index"`
	Type    string     `json:"type"`    // "IB", "RoCE v1", "RoCE v2" or "iWARP"
	Address netip.Addr `json:"address"` // the GID, as IPv4 if it is IPv4-mapped; on iWARP, the interface's address
	Netdev  string     `json:"netdev"`

	// ChosenFor lists the local addresses whose connections use this entry.
	ChosenFor []netip.Addr `json:"chosen_for"`
}

// InspectHost lists the host's RDMA ports and reports whether a Stack with options o
// could use them. It opens each device briefly. This is what "msgrctl doctor" shows.
//
// Hardware problems are reported in [Host.Problems]. The error is non-nil only if o is
// invalid or sysfs cannot be read.
func InspectHost(o Options) (Host, error) {
	o, err := o.Effective()
	if err != nil {
		return Host{}, err
	}
	table, err := discovery.Scan()
	if err != nil {
		return Host{}, fmt.Errorf("rdma: %w", err)
	}
	return inspectHost(o, table, discovery.ReadMemlock(), ibverbs.Probe), nil
}

func inspectHost(o Options, table discovery.Table, memlock discovery.Memlock, probe func(string, int) (ibverbs.Abilities, error)) Host {
	h := Host{Ports: []HostPort{}, Problems: []string{}, MemlockLimit: -1}
	forced := discovery.Forced{Device: o.DeviceName, Port: o.PortNum, GIDIndex: o.GIDIndex, PKey: uint16(o.PKey)}
	for _, port := range table {
		abilities, err := probe(port.Device, port.Number)
		if trouble := port.Trouble(); trouble != "" {
			h.note("%s: %s", port.Name(), trouble)
		}
		described := describeHostPort(table, port, forced, abilities.MTU)
		if err != nil {
			h.note("%v", err)
		} else {
			described.Card = &HostCard{abilities.Vendor, abilities.Part, abilities.Firmware, abilities.MaxInline, abilities.MaxReads, abilities.Windows}
			h.Usable = h.Usable || discovery.Table{port}.Check(forced) == nil
			h.noteAbilities(port, abilities, memlock)
		}
		h.Ports = append(h.Ports, described)
	}
	var refusal *discovery.Refusal
	if err := table.Check(forced); errors.Is(err, discovery.ErrNoDevice) {
		h.note("%v", err)
	} else if errors.As(err, &refusal) && forced != (discovery.Forced{}) {
		h.note("%s", refusal.Cause)
	}
	if memlock.Applies {
		h.MemlockLimit = memlock.Limit
		if len(table) > 0 {
			h.noteMemlock(o)
		}
	}
	return h
}

// note adds a problem once, though each port of a device may meet it.
func (h *Host) note(format string, args ...any) {
	if problem := fmt.Sprintf(format, args...); !slices.Contains(h.Problems, problem) {
		h.Problems = append(h.Problems, problem)
	}
}

func (h *Host) noteAbilities(port discovery.Port, abilities ibverbs.Abilities, memlock discovery.Memlock) {
	if port.Fabric == discovery.RoCE && port.Active() && abilities.MTU < 4096 {
		h.note("%s: the RDMA MTU is %d, which slows large messages; for 4096, set an MTU of 4200 or more on the interface and the switches",
			port.Name(), abilities.MTU)
	}
	if !abilities.Windows {
		pinnable := int64(0)
		if memlock.Applies {
			pinnable = max(memlock.Limit, 1)
		}
		h.note("%s has no type 2 memory windows, so only %d connections of each worker use RDMA READ, and further ones copy large messages "+
			"through chunks; if you have more, raise ms_async_op_threads or ms_async_rdma_buffer_size", port.Device, domainsWithin(pinnable))
	}
}

func (h *Host) noteMemlock(o Options) {
	const plenty = 1000 // connections
	window := int64(min(o.PeerCredits, credit.RestWindow)+credit.ExtraReceives) * wire.ShortReceive
	if fit := max(h.MemlockLimit-chunk.SmallestSlab, 0) / window; fit < plenty {
		h.Usable = h.Usable && fit > 0
		h.note("the memlock limit of %d KiB allows at most %d connections, as each pins %d KiB or more; %s",
			h.MemlockLimit>>10, fit, window>>10, discovery.RaiseMemlock)
	}
}

func describeHostPort(table discovery.Table, port discovery.Port, forced discovery.Forced, mtu int) HostPort {
	chosenFor := map[int][]netip.Addr{}
	for _, local := range table.Addresses() {
		if c, err := table.Choose(local, forced); err == nil && c.Port.Name() == port.Name() {
			chosenFor[c.GID.Index] = append(chosenFor[c.GID.Index], local)
		}
	}
	described := HostPort{
		Device: port.Device, Port: port.Number, Fabric: string(port.Fabric), State: port.State,
		Rate: port.Rate, LID: port.LID, MTU: mtu, GIDs: []HostGID{},
	}
	for _, gid := range port.GIDs {
		described.GIDs = append(described.GIDs, HostGID{
			Index: gid.Index, Type: string(gid.Type), Address: gid.Address(), Netdev: gid.Netdev,
			ChosenFor: append([]netip.Addr{}, chosenFor[gid.Index]...),
		})
	}
	return described
}
