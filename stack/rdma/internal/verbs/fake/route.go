package fake

import (
	"net/netip"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// The GID table has RoCE v1, if the port has it, before what the port prefers.
const (
	v1Index   = 0
	bestIndex = 1
)

func (c Config) path() verbs.Path {
	p := verbs.Path{
		Device: "fake0", Port: 1, Reason: "the only port",
		Transports: c.Transports, GIDIndex: bestIndex, V1Index: v1Index, Addr: netip.AddrFrom4([4]byte{127, 0, 0, 1}),
	}
	for i, key := range c.PKeys {
		p.Partitions = append(p.Partitions, verbs.Partition{Index: i, Key: key})
	}
	return p
}

// headers are what a queue pair puts on its packets, as a card derives them.
type headers struct {
	transport verbs.Transports
	subnet    byte
	grh       bool
	pkey      uint16
}

func (q *queuePair) headersLocked() headers {
	c, path, route := q.device.host.config, q.config.Path, q.link.Route
	h := headers{transport: c.Transports & -c.Transports, subnet: c.Subnet, grh: route.GlobalRoute || c.NeedsGRH, pkey: 0xffff}
	if c.Transports&verbs.RoCEv1 != 0 && path.GIDIndexFor(route) == v1Index {
		h.transport = verbs.RoCEv1
	}
	if len(c.PKeys) > 0 {
		h.pkey = c.PKeys[path.PKeyIndexFor(route)]
	}
	return h
}

// reachesLocked reports whether the fabric carries q's packets of n bytes to peer.
func (q *queuePair) reachesLocked(peer *queuePair, n int) bool {
	from, to := q.headersLocked(), peer.headersLocked()
	for _, h := range []*Host{q.device.host, peer.device.host} {
		if h.faults.portDown || h.faults.dropsFrom != nil && min(n, q.link.MTU) >= *h.faults.dropsFrom {
			return false
		}
	}
	return from.transport == to.transport && from.subnet == to.subnet &&
		(from.grh || !peer.device.host.config.NeedsGRH) && (to.grh || !q.device.host.config.NeedsGRH) &&
		verbs.SamePartition(from.pkey, to.pkey) && (from.pkey|to.pkey)&verbs.FullMember != 0
}

func (q *queuePair) iWARP() bool { return q.device.host.config.Transports == verbs.IWARP }

// checkIWARPLocked refuses what iWARP lacks.
func (q *queuePair) checkIWARPLocked(r verbs.Request) error {
	switch {
	case !q.iWARP():
	case r.Op == verbs.SendImm:
		return q.fabric.misuseLocked("immediate data on iWARP")
	case r.Op == verbs.Read && q.config.Domain == nil:
		return q.fabric.misuseLocked("a READ on iWARP into memory that is closed to remote writes")
	}
	return nil
}

// overtakeReadsLocked puts the oldest SEND first, since on iWARP it need not wait for READs.
func (q *queuePair) overtakeReadsLocked() {
	if i := slices.IndexFunc(q.sends, func(r request) bool { return r.Op != verbs.Read }); i > 0 && q.iWARP() {
		send := q.sends[i]
		copy(q.sends[1:], q.sends[:i])
		q.sends[0] = send
	}
}
