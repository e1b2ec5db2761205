package clock

import "time"

const (
	// samplePeriod is prime, so that it does not fall into step with a batch size.
	samplePeriod = 61

	// Slow is the length from which every event is timed, picked or not. The
	// watcher notices a Handler that takes this long.
	Slow = 4 * time.Millisecond
)

// A Sampler picks one event in samplePeriod for timing, since two clock readings cost as
// much as a small message. The zero Sampler picks the next event.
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

// Weight returns how many events one of this length stands for. A slow one stands only for itself.
func (s Sample) Weight(length time.Duration) uint64 {
	if length >= Slow {
		return 1
	}
	return uint64(s.weight)
}

// Estimate returns the time that the events behind s took, if s ended at end.
func (s Sample) Estimate(end time.Duration) time.Duration {
	return (end - s.Start) * time.Duration(s.Weight(end-s.Start))
}

// Join returns one Sample for the events of both, which starts with the first that was picked.
func (s Sample) Join(later Sample) Sample {
	if !s.Picked() {
		return later
	}
	return Sample{s.Start, s.weight + later.weight}
}
