package spin

import "runtime/metrics"

// censusWindow is how many consecutive counts a system call must span to be considered
// blocked.
const censusWindow = 64

// A census asks the runtime how many processors are busy. That takes runtime locks, so
// it is done once a turn.
type census struct {
	samples [3]metrics.Sample

	// A system call or cgo call occupies a processor unless it blocks, but the runtime
	// counts both kinds together. The recent minimum of that count estimates the
	// blocked ones.
	blocked, fewest uint64
	left            int // counts until fewest takes the place of blocked
}

// take counts the processors in use, the caller's among them.
func (c *census) take() (busy, processors uint64) {
	c.samples[0].Name = "/sched/goroutines/running:goroutines"
	c.samples[1].Name = "/sched/goroutines/not-in-go:goroutines"
	c.samples[2].Name = "/sched/gomaxprocs:threads"
	metrics.Read(c.samples[:])
	running, inCalls, processors := c.samples[0].Value.Uint64(), c.samples[1].Value.Uint64(), c.samples[2].Value.Uint64()
	return min(running+c.briefCalls(inCalls), processors), processors
}

func (c *census) briefCalls(inCalls uint64) uint64 {
	if c.left == 0 {
		c.blocked, c.fewest, c.left = c.fewest, inCalls, censusWindow
	}
	c.left--
	c.blocked, c.fewest = min(c.blocked, inCalls), min(c.fewest, inCalls)
	return inCalls - c.blocked
}
