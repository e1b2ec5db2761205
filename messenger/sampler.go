package messenger

import "time"

// samplePeriod is prime, so that it keeps step with no batch size.
const samplePeriod = 61

// A sampler picks the events worth two readings of the clock, which would
// otherwise cost as much as a small message. The zero sampler picks the next.
type sampler struct {
	skip    uint8
	skipped uint8
}

// A sample is one timed event, and how many it stands for. The zero sample was not picked.
type sample struct {
	start  time.Duration
	weight int
}

func (s *sampler) next(m *Messenger) sample {
	if s.skip > 0 {
		s.skip--
		s.skipped++
		return sample{}
	}
	return s.pick(m)
}

func (s *sampler) pick(m *Messenger) sample {
	picked := sample{start: m.now(), weight: int(s.skipped) + 1}
	*s = sampler{skip: samplePeriod - 1}
	return picked
}

// hurry picks the next event, so that a quiet Conn has samples too.
func (s *sampler) hurry() { s.skip = 0 }

func (s sample) picked() bool { return s.weight != 0 }

// estimate returns the time that the events behind s took, if s took elapsed.
// A long one is an accident, such as a blocked Handler, and stands only for itself.
func (s sample) estimate(elapsed time.Duration) time.Duration {
	if elapsed > watchInterval {
		return elapsed
	}
	return elapsed * time.Duration(s.weight)
}
