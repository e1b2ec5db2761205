package rdma

import (
	"strconv"
	"sync"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// portCounters publishes the hardware counters of the ports in use. Their names depend
// on the driver, and they cover every process on the port. The zero value is ready,
// and safe for concurrent use.
type portCounters struct {
	mu       sync.Mutex
	sections map[countedPort]*perfcounters.Registration
	removed  bool
}

type countedPort struct {
	device string
	number int
}

// publish adds the section of path's port, unless it is there or the port is no real one.
func (p *portCounters) publish(registry *perfcounters.Registry, path verbs.Path) {
	port := countedPort{path.Device, int(path.Port)}
	p.mu.Lock()
	defer p.mu.Unlock()
	if registry == nil || p.removed || p.sections[port] != nil || !discovery.HasPort(port.device, port.number) {
		return
	}
	section, err := registry.Add(perfcounters.Section{
		Name:    "AsyncMessenger::RDMAPort",
		Labels:  map[string]string{"device": port.device, "port": strconv.Itoa(port.number)},
		Dynamic: port.read,
	})
	if err != nil {
		return // another stack of this process publishes the port
	}
	if p.sections == nil {
		p.sections = map[countedPort]*perfcounters.Registration{}
	}
	p.sections[port] = section
}

// remove withdraws every section, for good.
func (p *portCounters) remove() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.removed = true
	for _, section := range p.sections {
		section.Remove()
	}
}

func (p countedPort) read() []perfcounters.Desc {
	var descs []perfcounters.Desc
	for _, counter := range discovery.Counters(p.device, p.number) {
		descs = append(descs, perfcounters.Desc{
			Name:        counter.Name,
			Description: "The port's own " + counter.Name + ", for all of its users",
			Priority:    perfcounters.Uninteresting,
			Value:       perfcounters.CounterFunc(func() uint64 { return counter.Value }),
		})
	}
	return descs
}
