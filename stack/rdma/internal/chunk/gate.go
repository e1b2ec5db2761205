package chunk

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/perfcounters"
)

// A Gate shares a number of tokens between writers: a worker's credits, or its
// send chunks. Once any writer waits, tokens go to the waiters one at
// a time and in turn, so that a busy connection cannot starve the others.
type Gate struct {
	_ perfcounters.Pad

	free    atomic.Int64
	waiting atomic.Int32 // len(queue)

	mu    sync.Mutex // guards queue; no other lock is taken under it
	queue []*Claim   // at most one for each socket

	_ perfcounters.Pad
}

// A Claim is one writer's place at a gate.
type Claim struct {
	Writer  interface{ Notify() } // notified when the Claim gets a token; must not block
	held    bool                  // has a token; guarded by the socket's lock
	joined  bool                  // may be in the queue; guarded by the socket's lock
	granted atomic.Bool           // was given a token in the queue
}

// Take reports whether c holds a token, getting one if that needs no wait.
func (g *Gate) Take(c *Claim) bool {
	switch {
	case c.held:
	case c.joined:
		c.held = c.granted.Swap(false)
		c.joined = !c.held
	case g.waiting.Load() == 0:
		c.held = g.takeFree(1)
	}
	return c.held
}

// Spend uses up the token that c holds. It comes back by Release.
func (c *Claim) Spend() { c.held = false }

// Free returns the number of tokens that nobody holds.
func (g *Gate) Free() int64 { return g.free.Load() }

func (g *Gate) takeFree(n int) bool {
	for {
		free := g.free.Load()
		if free < int64(n) {
			return false
		}
		if g.free.CompareAndSwap(free, free-int64(n)) {
			return true
		}
	}
}

// Join queues c, whose writer is notified once it has a token.
func (g *Gate) Join(c *Claim) {
	if c.joined {
		if c.granted.Load() {
			c.Writer.Notify()
		}
		return
	}
	c.joined = true
	g.mu.Lock()
	defer g.mu.Unlock()
	g.queue = append(g.queue, c)
	g.waiting.Add(1)
	g.serveLocked()
}

// Leave gives up c's place, and any token that it did not use.
func (g *Gate) Leave(c *Claim) {
	if c.joined {
		g.mu.Lock()
		if i := slices.Index(g.queue, c); i >= 0 {
			g.queue = slices.Delete(g.queue, i, i+1)
			g.waiting.Add(-1)
		}
		g.mu.Unlock()
		c.held, c.joined = c.granted.Swap(false), false
	}
	if c.held {
		c.held = false
		g.Release(1)
	}
}

// Release adds n tokens.
func (g *Gate) Release(n int) {
	g.free.Add(int64(n))
	if g.waiting.Load() > 0 {
		g.mu.Lock()
		g.serveLocked()
		g.mu.Unlock()
	}
}

func (g *Gate) serveLocked() {
	served := 0
	for served < len(g.queue) && g.takeFree(1) {
		c := g.queue[served]
		c.granted.Store(true)
		c.Writer.Notify()
		served++
	}
	g.queue = slices.Delete(g.queue, 0, served)
	g.waiting.Add(int32(-served))
}
