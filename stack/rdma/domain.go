package rdma

import (
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// On most cards a remote key works on every queue pair in its protection domain, so
// one peer could read memory offered to another. On such cards a connection uses RDMA
// READ only if it has a protection domain, and therefore pools, of its own.
// Connections beyond these limits share the device's domain, and send large buffers in
// chunks.
const (
	maxDomains      = 256     // for each worker on a device
	pinnedPerDomain = 4 << 20 // memlock limit needed for each; a quarter may be exported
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
