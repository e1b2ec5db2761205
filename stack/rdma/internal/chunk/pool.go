package chunk

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A Chunk is one piece of a pool's registered memory.
type Chunk struct {
	Mem    []byte
	Region *verbs.Region
	Off    int // of Mem in Region
	Pool   *Pool

	slab  *slab
	block stack.Block
	loans *atomic.Int32 // of the connection that lent it
}

// Loan returns the first n bytes of c as a counted Buffer, after Pool.Lend has granted
// the loan. It is counted in loans until its last Release, which returns c to the
// pool.
func (c *Chunk) Loan(n int, loans *atomic.Int32) stack.Buffer {
	c.loans = loans
	loans.Add(1)
	return c.block.Lend(c.Mem[:n], c)
}

// Recycle implements [stack.Owner].
func (c *Chunk) Recycle() {
	c.loans.Add(-1)
	c.loans = nil
	c.Pool.memory.config.Counters.Inqueue.Add(-1)
	c.Pool.put(c, true)
}

// A Pool holds chunks of one size. Taking a chunk never registers memory. A caller
// that finds the pool empty checks MayGrow, drops its locks, and calls Grow.
type Pool struct {
	_ perfcounters.Pad

	// Gate has a token for each free chunk, which a taker must hold. Only a send pool has one.
	Gate *Gate

	memory    *Memory
	gauges    *meter.Pools
	peak      *perfcounters.HighWater
	name      string
	size      int
	limit     int // chunks
	lendLimit int

	resizing sync.Mutex // held while a slab is registered or freed; taken before mu

	mu         sync.Mutex // guards the rest; no other lock is taken under it
	free       []*Chunk   // a stack, so that the warmest chunk is used next
	fewestFree int        // since the last Trim
	slabs      []*slab
	total      int
	lent       int

	closed     bool
	growPaused clock.Instant // after a failed Grow, when to try again
	starvedAt  clock.Instant
	refusal    Refusal

	_ perfcounters.Pad
}

// A State is a pool at one moment. Its counts are of chunks.
type State struct {
	Name                     string
	ChunkSize                int
	Limit, Total, Free, Lent int
	StarvedAt                clock.Instant // when loans began to be refused, if none has come back since; or 0
	Refusal                  Refusal
}

// State returns a snapshot.
func (p *Pool) State() State {
	p.mu.Lock()
	defer p.mu.Unlock()
	return State{p.name, p.size, p.limit, p.total, len(p.free), p.lent, p.starvedAt, p.refusal}
}

// Get returns a chunk, or nil if none is free.
func (p *Pool) Get() *Chunk {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == 0 {
		return nil
	}
	return p.takeLocked()
}

// Take appends n chunks to dst, or none if fewer are free.
func (p *Pool) Take(dst []*Chunk, n int) (_ []*Chunk, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) < n {
		return dst, false
	}
	for range n {
		dst = append(dst, p.takeLocked())
	}
	return dst, true
}

func (p *Pool) takeLocked() *Chunk {
	last := len(p.free) - 1
	c := p.free[last]
	p.free, p.fewestFree = p.free[:last], min(p.fewestFree, last)
	c.slab.used++
	p.peak.Observe(p.gauges.InUse.Add(1))
	return c
}

// A Verdict is a pool's answer to Lend.
type Verdict uint8

// The verdicts.
const (
	Granted   Verdict = iota
	Refused           // the bytes must be copied
	GrowFirst         // there is no spare, but Grow may make one
)

// Lend says whether one more chunk may be lent, and if so counts it. If the
// loan needs a spare to be posted in its place, that is returned.
func (p *Pool) Lend(needSpare bool) (spare *Chunk, verdict Verdict) {
	p.mu.Lock()
	switch {
	case p.lent < p.lendLimit && (!needSpare || len(p.free) > 0):
		if needSpare {
			spare = p.takeLocked()
		}
		p.lent++
		p.starvedAt = 0
	case p.lent < p.lendLimit && p.mayGrowLocked():
		verdict = GrowFirst
	default:
		if verdict = Refused; p.starvedAt == 0 {
			p.starvedAt = p.memory.config.Clock.Now()
		}
	}
	p.mu.Unlock()
	return spare, verdict
}

// Put takes back a chunk that is not lent.
func (p *Pool) Put(c *Chunk) { p.put(c, false) }

func (p *Pool) put(c *Chunk, wasLent bool) {
	p.mu.Lock()
	if wasLent {
		p.lent--
		p.starvedAt = 0
	}
	p.free = append(p.free, c)
	c.slab.used--
	p.gauges.InUse.Add(-1)
	closed := p.closed
	p.mu.Unlock()

	if p.Gate != nil {
		p.Gate.Release(1)
	}
	if closed {
		p.unmapIfUnused()
	}
}
