// Package perfcounters counts what a service does, and publishes the counts
// under Ceph's names and types.
//
// An owner embeds the value types in a struct of its own, with a [Pad] around
// each group that one goroutine writes, and hands pointers to a [Registry].
// Zero values are ready. An update takes no lock and allocates nothing.
// No value may be copied after its first use.
package perfcounters

import (
	"math"
	"sync/atomic"
	"time"
)

// A Pad keeps the fields before and after it on separate cache lines, wherever
// the struct lies. Put one at each end of the struct too. It spans two 64-byte
// lines because x86 fetches them in pairs and some ARM lines are that long.
type Pad struct{ _ [128]byte }

// A Counter only rises.
type Counter struct{ n atomic.Uint64 }

// Add raises c by n.
func (c *Counter) Add(n uint64) { c.n.Add(n) }

// Inc raises c by one.
func (c *Counter) Inc() { c.n.Add(1) }

// Load returns all that was ever added. [Registry.Reset] does not change it.
func (c *Counter) Load() uint64 { return c.n.Load() }

// A Gauge is a level that rises and falls. [Registry.Reset] leaves it alone.
type Gauge struct{ n atomic.Int64 }

// Add moves g by delta and returns the new level.
func (g *Gauge) Add(delta int64) int64 { return g.n.Add(delta) }

// Set replaces the level.
func (g *Gauge) Set(level int64) { g.n.Store(level) }

// Load returns the level.
func (g *Gauge) Load() int64 { return g.n.Load() }

// A Level is a [*Gauge] or a [GaugeFunc].
type Level interface{ Load() int64 }

// A HighWater is the highest level seen, and at least 0:
//
//	peak.Observe(queued.Add(n))
type HighWater struct{ n atomic.Int64 }

// Observe raises the mark to level. It writes nothing unless the mark moves.
func (h *HighWater) Observe(level int64) {
	for old := h.n.Load(); level > old && !h.n.CompareAndSwap(old, level); {
		old = h.n.Load()
	}
}

// Load returns the mark.
func (h *HighWater) Load() int64 { return h.n.Load() }

// Of returns the Value that publishes h as the mark of level.
// [Registry.Reset] restarts the mark from the level of that moment.
func (h *HighWater) Of(level Level) Value { return highWaterOf{h, level} }

// A LowWater is the lowest level seen, and at least 0.
type LowWater struct {
	depth HighWater // how far below MaxInt64, so that zero means nothing seen
}

// Observe lowers the mark to level. It writes nothing unless the mark moves.
func (l *LowWater) Observe(level int64) { l.depth.Observe(math.MaxInt64 - max(level, 0)) }

// Load returns the mark, which is [math.MaxInt64] before the first Observe.
func (l *LowWater) Load() int64 { return math.MaxInt64 - l.depth.Load() }

// Of returns the Value that publishes l as the mark of level, and never above
// it. [Registry.Reset] restarts the mark from the level of that moment.
func (l *LowWater) Of(level Level) Value { return lowWaterOf{l, level} }

// A Time is the total time spent on something.
type Time struct{ ns atomic.Int64 }

// Add raises t by d.
func (t *Time) Add(d time.Duration) { t.ns.Add(int64(d)) }

// Load returns all that was ever added.
func (t *Time) Load() time.Duration { return time.Duration(t.ns.Load()) }

// An Average is the number and the sum of some durations.
type Average struct {
	count Counter
	sum   Time
}

// Observe adds one duration.
func (a *Average) Observe(d time.Duration) {
	a.sum.Add(d)
	a.count.Inc()
}

// Load returns all that was ever observed. The sum may already hold
// observations that are under way.
func (a *Average) Load() (count uint64, sum time.Duration) { return a.count.Load(), a.sum.Load() }

// A CounterFunc publishes a count that is kept elsewhere. Like the other
// function values it is called from any goroutine, and must answer while
// traffic is stuck.
type CounterFunc func() uint64

// A GaugeFunc publishes a level that is kept elsewhere.
type GaugeFunc func() int64

// Load calls f.
func (f GaugeFunc) Load() int64 { return f() }

// A FloatFunc publishes a fractional level. NaN and infinities read as 0.
type FloatFunc func() float64

// A TimeFunc publishes a total time that is kept elsewhere.
type TimeFunc func() time.Duration
