package rdma

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A gate shares a number of tokens between writers: the stack's credits, or a
// device's send chunks. Once any writer waits, tokens go to the waiters one at
// a time and in turn, so that a busy connection cannot starve the others.
type gate struct {
	free    atomic.Int64
	waiting atomic.Int32 // len(queue)

	mu    sync.Mutex // guards queue and each claim's queued; no other lock is taken under it
	queue []*claim   // at most one for each socket
}

// A claim is one writer's place at a gate.
type claim struct {
	writer  *waiter
	held    bool        // has a token; guarded by the socket's lock
	joined  bool        // may be in the queue; guarded by the socket's lock
	granted atomic.Bool // was given a token in the queue
}

// take reports whether c holds a token, getting one if that needs no wait.
func (g *gate) take(c *claim) bool {
	switch {
	case c.held:
	case c.joined:
		c.held = c.granted.Swap(false)
		c.joined = !c.held
	case g.waiting.Load() == 0:
		c.held = g.takeFree()
	}
	return c.held
}

func (g *gate) takeFree() bool {
	for {
		free := g.free.Load()
		if free == 0 {
			return false
		}
		if g.free.CompareAndSwap(free, free-1) {
			return true
		}
	}
}

// join queues c, whose writer is notified once it has a token.
func (g *gate) join(c *claim) {
	if c.joined {
		if c.granted.Load() {
			c.writer.notify()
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

// leave gives up c's place, and any token that it did not use.
func (g *gate) leave(c *claim) {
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
		g.release(1)
	}
}

func (g *gate) release(n int) {
	g.free.Add(int64(n))
	if g.waiting.Load() > 0 {
		g.mu.Lock()
		g.serveLocked()
		g.mu.Unlock()
	}
}

func (g *gate) serveLocked() {
	served := 0
	for served < len(g.queue) && g.takeFree() {
		c := g.queue[served]
		c.granted.Store(true)
		c.writer.notify()
		served++
	}
	g.queue = slices.Delete(g.queue, 0, served)
	g.waiting.Add(int32(-served))
}
