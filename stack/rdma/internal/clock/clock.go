// Package clock represents time in the RDMA stack as one machine word. It reads only
// the monotonic clock, which is cheaper than time.Now, and its instants can be stored
// atomically.
package clock

import "time"

// An Instant is a reading of a Clock. Zero means never.
type Instant int64

// Add returns t plus d, and does not overflow for a d that means for ever.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(min(d, 1<<62)) }

// Since returns the time from earlier to t.
func (t Instant) Since(earlier Instant) time.Duration { return time.Duration(t - earlier) }

// A Clock counts from its making. Copies of it agree.
type Clock struct{ epoch time.Time }

// New returns a Clock that never reads zero.
func New() Clock { return Clock{time.Now().Add(-1)} }

// Now reads the clock.
func (c *Clock) Now() Instant { return Instant(time.Since(c.epoch)) }
