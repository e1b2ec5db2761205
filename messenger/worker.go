package messenger

import (
	"cmp"
	"slices"

	"github.com/asyncmsgr/msgr/messenger/internal/history"
	"github.com/asyncmsgr/msgr/perfcounters"
)

// A worker is a group of Conns with a watcher and counters of their own, so that
// a message takes no lock and writes no cache line of another group. It is no
// goroutine: each Conn still reads and handles on its own.
type worker struct {
	counters workerCounters
	watcher  watcher
	slowest  history.Slowest
	conns    int // guarded by Messenger.mu

	_ perfcounters.Pad
}

func (m *Messenger) leastBusyLocked() *worker {
	return slices.MinFunc(m.workers, func(a, b *worker) int { return cmp.Compare(a.conns, b.conns) })
}

// total publishes the sum of one value of every worker.
func (m *Messenger) total(of func(*workerCounters) perfcounters.Value) perfcounters.Value {
	var parts []perfcounters.Value
	for _, w := range m.workers {
		parts = append(parts, of(&w.counters))
	}
	return perfcounters.Sum(parts[0], parts[1:]...)
}

func (m *Messenger) inboxMessages() (n int64) {
	for _, w := range m.workers {
		n += w.counters.inboxMessages.Load()
	}
	return n
}

// An intake counts received traffic. Each Conn keeps its own under the lock that it holds
// anyway, which saves atomics on the data path. They are summed when the counters are
// read.
type intake struct{ messages, bytes, encrypted uint64 }

func (in *intake) count(endsMessage bool, wireSize int, secure bool) {
	if in.bytes += uint64(wireSize); endsMessage {
		in.messages++
	}
	if secure {
		in.encrypted += uint64(wireSize)
	}
}

func (in *intake) add(other intake) {
	*in = intake{in.messages + other.messages, in.bytes + other.bytes, in.encrypted + other.encrypted}
}

func (m *Messenger) intake() intake {
	m.mu.Lock()
	total, conns := m.pastIntake, m.connsLocked()
	m.mu.Unlock()
	for _, c := range conns {
		total.add(c.intakeSoFar())
	}
	return total
}

func (c *Conn) intakeSoFar() intake {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.intake
}
