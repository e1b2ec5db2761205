package chunk

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
)

const (
	// SmallestSlab is the least that a pool grows by. Slabs double up to
	// largestSlab, except under a memlock limit, where none may pin much unused.
	SmallestSlab = 256 << 10
	largestSlab  = 4 << 20

	// smallestPrivateSlab is the same for the pools of one connection, whose slabs always double.
	smallestPrivateSlab = 16 << 10

	// registerPause keeps the data path from retrying a failed registration at once.
	registerPause = time.Second

	// RefusalMemory is how long a refusal is still reported as current. It is longer
	// than a messenger's longest pause between dials.
	RefusalMemory = 30 * time.Second
)

// A slab is one registration, cut into chunks. Its pool's lock guards it.
type slab struct {
	_ perfcounters.Pad

	region
	chunks, used int
	dropped      bool

	_ perfcounters.Pad // every loan writes used
}

// A Refusal records a run of connections that were refused for lack of receive chunks.
type Refusal struct {
	First, Last clock.Instant
	Need        int
	Err         error // nil if the latest connection got them
}

// Reserve returns n chunks for a new connection, or none.
func (p *Pool) Reserve(n int) ([]*Chunk, error) {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	for {
		if chunks, ok := p.Take(nil, n); ok {
			p.noteRefusal(n, nil)
			return chunks, nil
		}
		if err := p.addSlab(toConnect); err != nil {
			p.noteRefusal(n, err)
			return nil, fmt.Errorf("reserve %d receive chunks of %d KiB: %w", n, p.size>>10, err)
		}
	}
}

func (p *Pool) noteRefusal(need int, err error) {
	now := p.memory.config.Clock.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	r := &p.refusal
	if r.Err == nil || now.Since(r.Last) > RefusalMemory {
		r.First = now
	}
	r.Last, r.Need, r.Err = now, need, err
}

// Prime gives an empty pool its first slab, so that a writer never waits on a pool
// that has no chunks at all.
func (p *Pool) Prime() error {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	if p.State().Total > 0 {
		return nil
	}
	return p.addSlab(toConnect)
}

// MayGrow reports whether Grow is worth a try.
func (p *Pool) MayGrow() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mayGrowLocked()
}

func (p *Pool) mayGrowLocked() bool {
	return !p.closed && p.total < p.limit && (p.growPaused == 0 || p.memory.config.Clock.Now() >= p.growPaused)
}

// Grow registers memory until n chunks are free. If it cannot, MayGrow says no for a while.
func (p *Pool) Grow(n int) {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	c := &p.memory.config
	for p.available() < n && p.MayGrow() {
		why := toSpeedUp
		if p == p.memory.Pull && p.State().Total == 0 {
			why = toConnect // or else large messages would crawl through short receives
		}
		err := p.addSlab(why)
		if err == nil {
			continue
		}
		p.mu.Lock()
		p.growPaused = c.Clock.Now().Add(registerPause)
		p.mu.Unlock()
		if !errors.Is(err, ErrNoRoom) {
			c.Warn("pool", "rdma: a pool cannot grow; traffic goes on, more slowly", "pool", p.name, "error", err)
		}
	}
}

// available returns the free chunks that no writer holds a token for.
func (p *Pool) available() int {
	if p.Gate != nil {
		return int(p.Gate.Free())
	}
	return p.State().Free
}

// addSlab is called with resizing held.
func (p *Pool) addSlab(why purpose) error {
	m, before := p.memory, p.State()
	if before.Total == p.limit {
		return fmt.Errorf("the %s pool is at its limit of %d chunks, with %d free and %d held by the application; "+
			"raise ms_async_rdma_receive_buffers or lower ms_async_rdma_peer_credits", p.name, p.limit, before.Free, before.Lent)
	}
	bytes := SmallestSlab
	if m.private {
		bytes = smallestPrivateSlab
	}
	if m.pinnable == 0 || m.private {
		bytes = min(max(bytes, before.Total*p.size), largestSlab)
	}
	n := min(max(bytes/p.size, 1), p.limit-before.Total)
	r, err := m.register(n*p.size, why, m.domain.Alloc)
	if err != nil {
		return fmt.Errorf("grow the %s pool from %d KiB by %d KiB: %w; "+
			"to need less, lower ms_async_rdma_buffer_size or ms_async_rdma_peer_credits",
			p.name, before.Total*p.size>>10, n*p.size>>10, err)
	}
	s, chunks, fresh := &slab{region: r, chunks: n}, make([]Chunk, n), make([]*Chunk, n)
	for i := range chunks {
		c := &chunks[i]
		c.Off = i * p.size
		c.Mem, c.Region, c.Pool, c.slab = r.Mem[c.Off:c.Off+p.size], r.Region, p, s
		fresh[n-1-i] = c
	}

	p.mu.Lock()
	p.free, p.slabs = append(p.free, fresh...), append(p.slabs, s)
	p.total += n
	p.gauges.Total.Add(int64(n))
	p.mu.Unlock()
	if p.Gate != nil {
		p.Gate.Release(n)
	}
	return nil
}

// Trim frees the unused slabs that the pool could have done without since the
// last Trim, and reports whether a later one may free more. A send pool keeps
// the slab that Prime gave it.
func (p *Pool) Trim() (more bool) {
	if !p.resizing.TryLock() {
		return true // it is growing, so it has nothing to spare
	}
	defer p.resizing.Unlock()
	kept := 0
	if p.Gate != nil {
		kept = 1
	}

	p.mu.Lock()
	needless := p.fewestFree
	for i := len(p.slabs) - 1; i >= kept; i-- {
		if s := p.slabs[i]; s.used == 0 && s.chunks <= needless && (p.Gate == nil || p.Gate.takeFree(s.chunks)) {
			s.dropped = true
			needless -= s.chunks
		}
	}
	dropped := p.removeDroppedLocked()
	p.fewestFree, more = len(p.free), len(p.slabs) > kept
	p.mu.Unlock()

	p.unmap(dropped)
	return more
}

func (p *Pool) removeDroppedLocked() (dropped []*slab) {
	p.slabs = slices.DeleteFunc(p.slabs, func(s *slab) bool {
		if s.dropped {
			dropped = append(dropped, s)
			p.total -= s.chunks
		}
		return s.dropped
	})
	if len(dropped) > 0 {
		p.free = slices.DeleteFunc(p.free, func(c *Chunk) bool { return c.slab.dropped })
	}
	return dropped
}

func (p *Pool) unmap(slabs []*slab) {
	for _, s := range slabs {
		p.memory.free(s.region)
		p.gauges.Total.Add(int64(-s.chunks))
	}
}

func (p *Pool) close() {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.unmapIfUnused()
}

func (p *Pool) unmapIfUnused() {
	var all []*slab
	p.mu.Lock()
	if len(p.free) == p.total {
		all, p.slabs, p.free, p.total = p.slabs, nil, nil, 0
	}
	p.mu.Unlock()
	p.unmap(all)
}
