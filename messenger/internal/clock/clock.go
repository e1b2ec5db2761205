// Package clock is a Messenger's monotonic clock. A reading is a time.Duration since the
// Messenger started, which is smaller and cheaper than a time.Time. Even so, reading the
// clock for every message would cost too much, so a [Sampler] picks the events to time.
package clock

import "time"

// A Clock is monotonic. Its readings are never 0, which stands for "not set".
type Clock struct{ epoch time.Time }

// New returns a Clock that starts now.
func New() Clock { return Clock{time.Now()} }

// Now reads the Clock.
func (c *Clock) Now() time.Duration { return time.Since(c.epoch) + 1 }

// Time returns the moment of a reading.
func (c *Clock) Time(reading time.Duration) time.Time { return c.epoch.Add(reading - 1) }

// Reading is the inverse of Time.
func (c *Clock) Reading(t time.Time) time.Duration { return t.Sub(c.epoch) + 1 }

// Age returns the time from since to now, or 0 if since is not set.
func Age(now, since time.Duration) time.Duration {
	if since == 0 {
		return 0
	}
	return max(now-since, 0)
}
