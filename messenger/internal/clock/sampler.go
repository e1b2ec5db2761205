package clock

import "time"

const (
	// samplePeriod is prime, so that it keeps step with no batch size.
	samplePeriod = 61

	// An event this long is an accident, such as a blocked Handler.
	longEvent = time.Millisecond
)

// A Sampler picks the events worth two readings of the clock, which would
// otherwise cost as much as a small message. The zero Sampler picks the next.
type Sampler struct {
	skip    uint8
	skipped uint8
}

// A Sample is one timed event, and how many it stands for. The zero Sample was not picked.
type Sample struct {
	Start  time.Duration
	weight int
}

// Next is called as each event begins.
func (s *Sampler) Next(c *Clock) Sample {
	if s.skip > 0 {
		s.skip--
		s.skipped++
		return Sample{}
	}
	return s.pick(c)
}

func (s *Sampler) pick(c *Clock) Sample {
	picked := Sample{Start: c.Now(), weight: int(s.skipped) + 1}
	*s = Sampler{skip: samplePeriod - 1}
	return picked
}

// Hurry picks the next event, so that a quiet Conn has samples too.
func (s *Sampler) Hurry() { s.skip = 0 }

// Picked reports whether the event is to be timed.
func (s Sample) Picked() bool { return s.weight != 0 }

// Estimate returns the time that the events behind s took, if s ended at end.
// A long one stands only for itself.
func (s Sample) Estimate(end time.Duration) time.Duration {
	if end-s.Start > longEvent {
		return end - s.Start
	}
	return (end - s.Start) * time.Duration(s.weight)
}
