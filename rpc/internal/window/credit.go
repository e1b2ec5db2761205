package window

import (
	"context"
	"io"
	"sync"
)

// A Credit is what a stream's sender may still send. One goroutine at a time may wait on it.
type Credit struct {
	raised bell

	mu          sync.Mutex
	sent        int64 // all of these are costs since the stream began
	read, limit int64
	lowUntil    int64 // the end of the last message that went at low priority
	closed      bool
}

// Init must come first.
func (c *Credit) Init() { c.raised, c.limit = newBell(), First }

// Wait returns nil when a message may be sent, [io.EOF] after Close, or else ctx's error.
func (c *Credit) Wait(ctx context.Context) error {
	for ; ctx.Err() == nil; c.raised.wait(ctx) {
		c.mu.Lock()
		closed, open := c.closed, c.sent < c.limit
		c.mu.Unlock()
		if closed {
			return io.EOF
		}
		if open {
			return nil
		}
	}
	return ctx.Err()
}

// Spend charges a message, and reports whether it must go at low priority. It must if it
// is large or part of a flood, and also if an earlier low-priority message may still be in
// flight, which it would otherwise overtake.
func (c *Credit) Spend(size int, large bool) (low bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	low = large || c.sent-c.read >= floodFrom || c.read < c.lowUntil
	if c.sent += int64(size) + Overhead; low {
		c.lowUntil = c.sent
	}
	return low
}

// Low reports whether a message of low priority may still be on its way.
func (c *Credit) Low() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.read < c.lowUntil
}

// Raise takes a Grant from the receiver.
func (c *Credit) Raise(g Grant) {
	c.mu.Lock()
	c.read, c.limit = max(c.read, g.Read), max(c.limit, g.Read+g.Window)
	c.mu.Unlock()
	c.raised.ring()
}

// Close says that the receiver takes no more.
func (c *Credit) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.raised.ring()
}
