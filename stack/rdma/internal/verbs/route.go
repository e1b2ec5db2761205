package verbs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Transports is a set of ways to carry packets. The values are those of the wire.
type Transports uint8

// The transports, of which two ends use the first that both have.
const (
	RoCEv2 Transports = 1 << iota
	RoCEv1
	InfiniBand
	IWARP
)

func (t Transports) String() string {
	var names []string
	for i, name := range []string{"RoCE v2", "RoCE v1", "InfiniBand", "iWARP"} {
		if t&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}

// FullMember is the bit of a P_Key without which a port can talk only to ports that have it.
const FullMember = 0x8000

// A Partition is an entry of an InfiniBand port's P_Key table.
type Partition struct {
	Index int
	Key   uint16
}

// SamePartition reports whether two P_Keys name one partition, whatever their membership.
func SamePartition(a, b uint16) bool { return (a^b)&^FullMember == 0 }

// PKeys are the partitions that an end may use, best first, and then zeros.
type PKeys [8]uint16

func (k PKeys) inUse() []uint16 {
	return slices.DeleteFunc(k[:], func(key uint16) bool { return SamePartition(key, 0) })
}

// Reach describes how a port can be reached. It is zero for shm, and for peers whose
// handshake lacks it, such as Ceph.
type Reach struct {
	Transports Transports
	NeedsGRH   bool // packets must have a global route header, even within a subnet
	NeedsCM    bool // rdma_cm must connect the queue pairs
	PKeys      PKeys
}

// Reach returns what follows from p alone. Only an open device can tell NeedsGRH.
func (p Path) Reach() Reach {
	r := Reach{Transports: p.Transports, NeedsCM: p.Transports == IWARP}
	for i, partition := range p.Partitions[:min(len(p.Partitions), len(r.PKeys))] {
		r.PKeys[i] = partition.Key
	}
	return r
}

// A Route holds the settings that both ends must share, or their packets are silently
// lost. With the zero Route each end uses its own Path unchanged.
type Route struct {
	Transport   Transports // one of them
	GlobalRoute bool       // send a GRH even where LIDs would do
	CM          bool
	PKey        uint16 // without the membership bit
}

// Agree returns the Route between two endpoints, the same at both. Its errors match [ErrUnreachable].
func Agree(dialer, listener Endpoint) (Route, error) {
	d, l := dialer.Reach, listener.Reach
	if (d.Transports == 0 || l.Transports == 0) && d.Transports|l.Transports != IWARP {
		return Route{GlobalRoute: d.NeedsGRH || l.NeedsGRH}, nil
	}
	common := d.Transports & l.Transports
	r := Route{Transport: common & -common, GlobalRoute: d.NeedsGRH || l.NeedsGRH, CM: d.NeedsCM || l.NeedsCM}
	switch {
	case d.Transports == 0 || l.Transports == 0:
		return r, unreachable("one port is on iWARP, which needs rdma_cm, and the other end does not offer that; upgrade it, or for Ceph set ms_async_rdma_cm at both ends")
	case common == 0:
		return r, unreachable("the dialer's port has %v and the listener's %v; check ms_async_rdma_device_name and ms_async_rdma_gid_idx at both ends",
			d.Transports, l.Transports)
	case r.Transport != InfiniBand:
		return r, nil
	case [8]byte(dialer.GID[:]) != [8]byte(listener.GID[:]):
		return r, unreachable("the ports %v and %v are on different InfiniBand subnets", netip.AddrFrom16(dialer.GID), netip.AddrFrom16(listener.GID))
	}
	var err error
	r.PKey, err = commonPartition(d.PKeys.inUse(), l.PKeys.inUse())
	return r, err
}

// commonPartition returns 0 if an end could not read its table.
func commonPartition(dialer, listener []uint16) (uint16, error) {
	if len(dialer) == 0 || len(listener) == 0 {
		return 0, nil
	}
	for _, d := range dialer {
		if slices.ContainsFunc(listener, func(l uint16) bool { return SamePartition(d, l) && (d|l)&FullMember != 0 }) {
			return d &^ FullMember, nil
		}
	}
	return 0, unreachable("the dialer has the P_Keys %#04x and the listener %#04x, and they need a partition in common with one of them a full member; "+
		"check ms_async_rdma_pkey and the subnet manager's partitions", dialer, listener)
}

func unreachable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnreachable, fmt.Sprintf(format, args...))
}

// GIDIndexFor returns the entry of the GID table that sends on r.
func (p Path) GIDIndexFor(r Route) int {
	if r.Transport == RoCEv1 && p.Transports&RoCEv2 != 0 {
		return p.V1Index
	}
	return p.GIDIndex
}

// PKeyIndexFor returns the entry of the P_Key table that sends on r.
func (p Path) PKeyIndexFor(r Route) int {
	for _, partition := range p.Partitions {
		if r.PKey != 0 && SamePartition(partition.Key, r.PKey) {
			return partition.Index
		}
	}
	return p.PKeyIndex
}
