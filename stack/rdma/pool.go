package rdma

import (
	"fmt"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// Pools grow by slabs that double, from the first size to the second. Under
	// a memlock limit they stay at the first, so that none pins much unused.
	smallestSlab = 256 << 10
	largestSlab  = 4 << 20

	// registerPause keeps the data path from retrying a failed registration at once.
	registerPause = time.Second
)

// A chunk is one piece of a pool's registered memory.
type chunk struct {
	mem    []byte
	region *verbs.Region
	off    int // of mem in region
	pool   *pool

	block  stack.Block
	holder *socket // that lent it
}

// Recycle takes back a lent chunk at its last Release.
func (c *chunk) Recycle() {
	s, p := c.holder, c.pool
	c.holder = nil
	s.lent.Add(-1)
	s.counters.inqueue.Add(-1)

	p.mu.Lock()
	p.lent--
	p.starvedAt = 0
	p.putLocked(c)
	p.mu.Unlock()
}

// poolGauges are shared by all pools of one direction.
type poolGauges struct {
	total, inUse perfcounters.Gauge
	peak         perfcounters.HighWater
}

// A pool holds chunks of one size. It grows on demand and never shrinks.
type pool struct {
	name      string
	device    *device
	gauges    *poolGauges
	size      int
	limit     int // chunks
	lendLimit int

	mu    sync.Mutex // guards the rest; only the device's Alloc is called under it
	free  []*chunk   // a stack, so that the warmest chunk is used next
	slabs []*verbs.Region
	total int
	lent  int

	closed     bool
	growPaused instant // until when
	starvedAt  instant // since when loans are refused and none came back; or 0
	refusal    refusal
}

// A refusal is a run of connections that got no window.
type refusal struct {
	first, last instant
	need        int
	err         error // nil if the latest connection got one
}

// reserve appends n chunks to dst for a new connection, or none.
func (p *pool) reserve(dst []*chunk, n int) ([]*chunk, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.free) < n {
		if err := p.growLocked(); err != nil {
			now := p.device.stack.now()
			if p.refusal.err == nil || now.since(p.refusal.last) > refusalMemory {
				p.refusal.first = now
			}
			p.refusal.last, p.refusal.need, p.refusal.err = now, n, err
			return dst, fmt.Errorf("reserve %d receive chunks of %d KiB: %w", n, p.size>>10, err)
		}
	}
	p.refusal.err = nil
	for range n {
		dst = append(dst, p.takeLocked())
	}
	return dst, nil
}

// get returns a chunk, or nil if there is none.
func (p *pool) get() *chunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.getLocked()
}

func (p *pool) getLocked() *chunk {
	if len(p.free) == 0 && p.tryGrowLocked() == 0 {
		return nil
	}
	return p.takeLocked()
}

func (p *pool) takeLocked() *chunk {
	c := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.gauges.peak.Observe(p.gauges.inUse.Add(1))
	return c
}

// lend reports whether one more chunk may be lent, and if so counts it.
// If the loan needs a spare to be posted in its place, that is returned.
func (p *pool) lend(needSpare bool) (spare *chunk, ok bool) {
	p.mu.Lock()
	if ok = p.lent < p.lendLimit; ok && needSpare {
		spare = p.getLocked()
		ok = spare != nil
	}
	if ok {
		p.lent++
		p.starvedAt = 0
	} else if p.starvedAt == 0 {
		p.starvedAt = p.device.stack.now()
	}
	p.mu.Unlock()
	return spare, ok
}

func (p *pool) put(c *chunk) {
	p.mu.Lock()
	p.putLocked(c)
	p.mu.Unlock()
}

func (p *pool) putLocked(c *chunk) {
	p.free = append(p.free, c)
	p.gauges.inUse.Add(-1)
	if p.closed {
		p.unmapIfUnusedLocked()
	}
}

// tryGrow returns how many chunks it could add.
func (p *pool) tryGrow() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tryGrowLocked()
}

func (p *pool) tryGrowLocked() int {
	before, st := p.total, p.device.stack
	if p.closed || before == p.limit || st.now() < p.growPaused {
		return 0
	}
	if err := p.growLocked(); err != nil {
		p.growPaused = st.now().add(registerPause)
		st.warnLater("pool", "rdma: a pool cannot grow; traffic goes on, more slowly", "pool", p.name, "error", err)
	}
	return p.total - before
}

func (p *pool) growLocked() error {
	if p.total == p.limit {
		return fmt.Errorf("the %s pool is at its limit of %d chunks, with %d free and %d held by the application; "+
			"raise ms_async_rdma_receive_buffers or lower ms_async_rdma_peer_credits", p.name, p.limit, len(p.free), p.lent)
	}
	bytes := smallestSlab
	if p.device.limits.Pinnable == 0 {
		bytes = min(max(bytes, p.total*p.size), largestSlab)
	}
	n := min(max(bytes/p.size, 1), p.limit-p.total)
	slab, err := p.device.verbs.Alloc(n * p.size)
	if err != nil {
		return fmt.Errorf("grow the %s pool from %d KiB by %d KiB: %w; "+
			"to need less, lower ms_async_rdma_buffer_size or ms_async_rdma_peer_credits",
			p.name, p.total*p.size>>10, n*p.size>>10, err)
	}
	p.device.stack.counters.regions.Inc()
	chunks := make([]chunk, n)
	for i := n - 1; i >= 0; i-- {
		c := &chunks[i]
		c.off = i * p.size
		c.mem, c.region, c.pool = slab.Mem[c.off:c.off+p.size], slab, p
		p.free = append(p.free, c)
	}
	p.slabs = append(p.slabs, slab)
	p.total += n
	p.gauges.total.Add(int64(n))
	return nil
}

// close unmaps the pool, now or when its last chunk comes back.
func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.unmapIfUnusedLocked()
}

func (p *pool) unmapIfUnusedLocked() {
	if len(p.free) < p.total {
		return
	}
	for _, slab := range p.slabs {
		p.device.stack.free(slab)
	}
	p.gauges.total.Add(int64(-p.total))
	p.free, p.slabs, p.total = nil, nil, 0
}
