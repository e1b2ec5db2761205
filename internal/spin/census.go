package spin

import "runtime/metrics"

// censusWindow is how many counts in a row a call must outlast to be taken for blocked.
const censusWindow = 64

// A census asks the runtime how busy it is. That takes locks, so it is for once a turn.
type census struct {
	samples [3]metrics.Sample

	// A system call or cgo call keeps its processor unless it blocks, and the
	// runtime counts both kinds as one. The fewest seen lately are the blocked.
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
