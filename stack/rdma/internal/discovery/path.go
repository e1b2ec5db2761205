package discovery

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Path converts a choice made for local under f to a verbs.Path, which lists the
// transports and partitions that the handshake may agree on.
func (c Choice) Path(local netip.Addr, f Forced) verbs.Path {
	local = local.Unmap().WithZone("")
	p := verbs.Path{Device: c.Port.Device, Port: uint8(c.Port.Number), GIDIndex: c.GID.Index, Reason: c.String()}
	if c.GID.holds(local) {
		p.Addr = local
	} else if len(c.GID.IPs) > 0 {
		p.Addr = c.GID.IPs[0]
	}
	switch c.GID.Type {
	case TypeIWARP:
		p.Transports = verbs.IWARP
	case TypeRoCEv1:
		p.Transports = verbs.RoCEv1
	case TypeRoCEv2:
		p.Transports = verbs.RoCEv2
		isTwin := func(g GID) bool { return g.Type == TypeRoCEv1 && g.Value == c.GID.Value && g.Netdev == c.GID.Netdev }
		if i := slices.IndexFunc(c.Port.GIDs, isTwin); i >= 0 && f.GIDIndex == nil {
			p.Transports, p.V1Index = verbs.RoCEv2|verbs.RoCEv1, c.Port.GIDs[i].Index
		}
	case TypeIB:
		p.Transports, p.Partitions = verbs.InfiniBand, c.Port.Partitions
		if i := c.Port.partition(cmp.Or(f.PKey, c.GID.PKeys[local])); i >= 0 {
			p.Partitions = c.Port.Partitions[i : i+1]
		}
		// With a peer that names no partition, use the first entry unless a P_Key is
		// configured.
		if f.PKey != 0 {
			p.PKeyIndex = p.Partitions[0].Index
		}
	}
	return p
}

// partition returns the place of a key's partition in p.Partitions, or -1.
func (p Port) partition(key uint16) int {
	return slices.IndexFunc(p.Partitions, func(entry verbs.Partition) bool { return verbs.SamePartition(entry.Key, key) })
}
