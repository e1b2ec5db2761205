// Package clock tells the time within one Messenger, and samples what is too
// frequent to time.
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
