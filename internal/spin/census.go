package spin

import "runtime/metrics"

// A census asks the runtime how busy it is. That takes locks, so it is for once a turn.
type census struct{ samples [2]metrics.Sample }

// take counts the caller among the running goroutines.
func (c *census) take() (running, processors uint64) {
	c.samples[0].Name, c.samples[1].Name = "/sched/goroutines/running:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(c.samples[:])
	return c.samples[0].Value.Uint64(), c.samples[1].Value.Uint64()
}
