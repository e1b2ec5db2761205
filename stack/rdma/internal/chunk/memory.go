// Package chunk manages registered memory. A [Pool] holds fixed-size chunks for sends,
// receives and READs; it grows by registering slabs, and Trim frees idle ones. An
// [Arena] is the memory that one connection lets its peer read. A [Budget] keeps all
// of them within the memlock limit, and a [Gate] queues writers fairly for chunks and
// credits.
//
// Registering and freeing memory are slow device commands. Only Reserve, Prime, Grow,
// Trim, Close and the Alloc methods run them, and never under a lock that the data
// path takes. Their callers must not hold a lock that polling takes.
package chunk

import (
	"math"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	// PullSize is the length of one RDMA READ. A piece of this size is still in
	// the cache when the reader comes to check it.
	PullSize = 64 << 10

	// CephSize is the longest SEND of a Ceph peer with default settings.
	CephSize = 128 << 10

	// What the pools may hold where no memlock limit is lower.
	lentBytes   = 64 << 20
	pullBytes   = 64 << 20
	exportBytes = 1 << 30

	// A connection with a domain of its own gets 1/privateShare of a worker's limits
	// for lending and pulling.
	privateShare = 8
)

// A Config says where memory comes from, and how much of it.
type Config struct {
	Device                                  verbs.Device
	Budget                                  *Budget
	BufferSize, SendBuffers, ReceiveBuffers int

	Clock    clock.Clock
	Counters *meter.Counters
	Marks    *meter.Marks
	Warn     func(kind, msg string, attrs ...any) // must not block
}

// Memory is one worker's pools on one device, or one connection's in a domain of its own.
type Memory struct {
	Send    *Pool
	Receive *Pool
	Short   *Pool // for the receives of a connection at rest; Receive, if its chunks are no larger
	Ceph    *Pool
	Pull    *Pool

	config   Config
	domain   verbs.Domain
	private  bool
	pinnable int64 // the memlock limit, or 0
}

// New returns empty pools. Under a memlock limit each has a share of it.
func New(c Config) *Memory { return newMemory(c, c.Device, false) }

// Within returns empty pools for the one connection of a domain. They share m's budget and counters.
func (m *Memory) Within(domain verbs.Domain) *Memory { return newMemory(m.config, domain, true) }

func newMemory(c Config, domain verbs.Domain, private bool) *Memory {
	m := &Memory{config: c, domain: domain, private: private, pinnable: c.Device.Limits().Pinnable}
	lent, pulled := lentBytes, pullBytes
	if private {
		lent, pulled = lent/privateShare, pulled/privateShare
	}
	receiving := func(name string, size, limit int) *Pool {
		return &Pool{
			memory: m, gauges: &c.Counters.ReceivePools, peak: &c.Marks.ReceiveChunks,
			name: name, size: size, limit: limit, lendLimit: min(limit/2, m.share(lent, 1)/size),
		}
	}
	m.Receive = receiving("receive", c.BufferSize, c.ReceiveBuffers)
	m.Ceph = receiving("ceph_receive", max(c.BufferSize, CephSize), c.ReceiveBuffers)

	m.Short = m.Receive
	if c.BufferSize > wire.ShortReceive {
		sameBytes := int64(c.ReceiveBuffers) * int64(c.BufferSize) / wire.ShortReceive
		m.Short = receiving("short_receive", wire.ShortReceive, int(min(sameBytes, math.MaxInt32)))
	}

	m.Pull = receiving("pull", PullSize, min(c.ReceiveBuffers, m.share(pulled, 2)/PullSize))
	m.Pull.lendLimit = m.Pull.limit * 3 / 4

	m.Send = &Pool{
		memory: m, gauges: &c.Counters.SendPools, peak: &c.Marks.SendChunks, Gate: new(Gate),
		name: "send", size: c.BufferSize, limit: min(c.SendBuffers, max(m.share(math.MaxInt, 1)/c.BufferSize, 1)),
	}
	return m
}

// share returns bytes, or so many eighths of the memlock limit if that is less.
func (m *Memory) share(bytes int, eighths int64) int {
	if m.pinnable == 0 {
		return bytes
	}
	return int(min(int64(bytes), m.pinnable/8*eighths))
}

// Alloc registers short-lived memory, outside the pools and the budget.
func (m *Memory) Alloc(n int) (*verbs.Region, error) { return m.domain.Alloc(n) }

// Pools returns each pool once.
func (m *Memory) Pools() []*Pool {
	pools := []*Pool{m.Send, m.Receive, m.Ceph, m.Pull}
	if m.Short != m.Receive {
		pools = append(pools, m.Short)
	}
	return pools
}

// Close unmaps each pool, now or when its last chunk comes back. Once it has
// returned, no pool asks the device for more.
func (m *Memory) Close() {
	for _, p := range m.Pools() {
		p.close()
	}
}

// A region is registered memory that is charged to the budget.
type region struct {
	*verbs.Region
	purpose purpose
}

// register charges n bytes to the budget and calls pin. It returns ErrNoRoom if the
// budget refuses.
func (m *Memory) register(n int, why purpose, pin func(int) (*verbs.Region, error)) (region, error) {
	if !m.config.Budget.charge(n, why, m.pinnable, m.share(exportBytes, 2)) {
		return region{}, ErrNoRoom
	}
	r, err := pin(n)
	if err != nil {
		m.config.Budget.refund(n, why)
		return region{}, err
	}
	m.config.Counters.Regions.Inc()
	return region{r, why}, nil
}

func (m *Memory) free(r region) {
	n := len(r.Mem)
	if err := r.Free(); err != nil {
		m.config.Warn("free", "rdma: cannot free registered memory", "error", err)
	}
	m.config.Budget.refund(n, r.purpose)
}
