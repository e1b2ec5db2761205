package rdma

import (
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Most cards cannot tie a remote key to one queue pair: it works on all in its
// protection domain. There a connection may use RDMA READ only if it has a domain
// to itself, and so pools of its own. Those past the limit share the device's
// domain, and send large pieces in chunks.
const (
	maxDomains      = 256     // of a worker on a device
	pinnedPerDomain = 4 << 20 // of a memlock limit, a quarter of which may be exported
)

// A domain is one connection's protection domain, with its pools.
type domain struct {
	verbs  verbs.Domain
	memory *chunk.Memory
}

func domainsWithin(pinnable int64) int {
	if pinnable == 0 {
		return maxDomains
	}
	return int(min(pinnable/pinnedPerDomain, maxDomains))
}

// newDomain returns nil if a connection on path needs none, or can have none.
func (d *device) newDomain(path verbs.Path) *domain {
	if !d.verbs.Limits().ExportsNeedDomain && path.Transports != verbs.IWARP {
		return nil
	}
	select {
	case d.domainSlots <- struct{}{}:
	default:
		return nil
	}
	v, err := d.verbs.NewDomain(path)
	if err != nil {
		<-d.domainSlots
		d.stack.warnLater("domain", "rdma: a connection gets no protection domain; its large pieces go in chunks", "error", err)
		return nil
	}
	own := &domain{v, d.memory.Within(v)}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.domains[own.memory] = struct{}{}
	return own
}

// closeDomain follows the Close of its queue pair. own may be nil.
func (d *device) closeDomain(own *domain) {
	if own == nil {
		return
	}
	d.mu.Lock()
	delete(d.domains, own.memory)
	d.mu.Unlock()
	own.memory.Close()
	if err := own.verbs.Close(); err != nil {
		d.stack.warnLater("domain", "rdma: cannot free a protection domain", "error", err)
	}
	<-d.domainSlots
}

// memories returns the shared pools, and those of each domain.
func (d *device) memories() []*chunk.Memory {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.AppendSeq([]*chunk.Memory{d.memory}, maps.Keys(d.domains))
}
