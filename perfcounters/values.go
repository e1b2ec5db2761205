// Package perfcounters provides cheap counters, gauges and latency histograms, and a
// registry that publishes them in the form of Ceph's perf counters.
//
// Keep values such as [Counter] and [Histogram] as fields of your own struct, and
// update them directly. To publish them, list pointers to them in a [Section] and add
// that to a [Registry]. Packages admin, prom and gometrics export a Registry.
//
// The zero value of each value type is ready to use. Updates are atomic, take no lock
// and do not allocate. A value must not be copied after first use. To avoid false
// sharing, put a [Pad] between fields that different goroutines update.
package perfcounters

import (
	"math"
	"sync/atomic"
	"time"
)

// A Pad is a struct field that keeps the fields before and after it on separate cache
// lines, however the struct is aligned. Put one at each end of the struct as well. It
// is 128 bytes long, because x86 prefetches 64-byte lines in pairs and some ARM
// processors have lines of that size.
type Pad struct{ _ [128]byte }

// A Counter is a count that only increases.
type Counter struct{ n atomic.Uint64 }

// Add increases c by n.
func (c *Counter) Add(n uint64) { c.n.Add(n) }

// Inc increases c by one.
func (c *Counter) Inc() { c.n.Add(1) }

// Load returns the total ever added. [Registry.Reset] does not affect it.
func (c *Counter) Load() uint64 { return c.n.Load() }

// A Gauge is a value that can go up and down, such as the length of a queue.
// [Registry.Reset] does not affect it.
type Gauge struct{ n atomic.Int64 }

// Add adds delta, which may be negative, and returns the new value.
func (g *Gauge) Add(delta int64) int64 { return g.n.Add(delta) }

// Set sets g to level.
func (g *Gauge) Set(level int64) { g.n.Store(level) }

// Load returns the current value.
func (g *Gauge) Load() int64 { return g.n.Load() }

// A Level is a current value that a high- or low-water mark can track: a [*Gauge] or a
// [GaugeFunc].
type Level interface{ Load() int64 }

// A HighWater is a high-water mark: the highest value observed, or 0 if that is
// higher. Call Observe whenever the value rises:
//
//	peak.Observe(queued.Add(n))
type HighWater struct{ n atomic.Int64 }

// Observe raises the mark to level if level is higher. Otherwise it only reads memory,
// so it is cheap to share between goroutines.
func (h *HighWater) Observe(level int64) {
	for old := h.n.Load(); level > old && !h.n.CompareAndSwap(old, level); {
		old = h.n.Load()
	}
}

// Load returns the mark.
func (h *HighWater) Load() int64 { return h.n.Load() }

// Of returns a [Value] that publishes h as the high-water mark of level.
// [Registry.Reset] restarts the mark from level's value at that moment.
func (h *HighWater) Of(level Level) Value { return highWaterOf{h, level} }

// A LowWater is a low-water mark: the lowest value observed. Negative values count as 0.
type LowWater struct {
	depth HighWater // how far below MaxInt64, so that zero means nothing seen
}

// Observe lowers the mark to level if level is lower. Otherwise it only reads memory.
func (l *LowWater) Observe(level int64) { l.depth.Observe(math.MaxInt64 - max(level, 0)) }

// Load returns the mark, which is [math.MaxInt64] before the first Observe.
func (l *LowWater) Load() int64 { return math.MaxInt64 - l.depth.Load() }

// Of returns a [Value] that publishes l as the low-water mark of level. The published
// value is never above level's current one. [Registry.Reset] restarts the mark from
// level's value at that moment.
func (l *LowWater) Of(level Level) Value { return lowWaterOf{l, level} }

// A Time accumulates the total time spent on something.
type Time struct{ ns atomic.Int64 }

// Add adds d to the total.
func (t *Time) Add(d time.Duration) { t.ns.Add(int64(d)) }

// Load returns the total ever added. [Registry.Reset] does not affect it.
func (t *Time) Load() time.Duration { return time.Duration(t.ns.Load()) }

// An Average records the count and sum of a series of durations, from which readers
// compute the mean.
type Average struct {
	count Counter
	sum   Time
}

// Observe records one duration.
func (a *Average) Observe(d time.Duration) {
	a.sum.Add(d)
	a.count.Inc()
}

// Load returns the count and sum of all durations ever observed. The two are not read
// atomically, so sum may include observations that count does not yet.
func (a *Average) Load() (count uint64, sum time.Duration) { return a.count.Load(), a.sum.Load() }

// A CounterFunc publishes a count that is kept elsewhere. Like the other function
// types, it is called whenever the value is read, from any goroutine. It must not
// block, even while traffic is stalled.
type CounterFunc func() uint64

// A GaugeFunc publishes a gauge whose value is kept elsewhere. See [CounterFunc] for
// the rules.
type GaugeFunc func() int64

// Load calls f.
func (f GaugeFunc) Load() int64 { return f() }

// A FloatFunc publishes a floating-point gauge. NaN and infinities are reported as 0.
// See [CounterFunc] for the rules.
type FloatFunc func() float64

// A TimeFunc publishes a total time that is kept elsewhere. See [CounterFunc] for the rules.
type TimeFunc func() time.Duration
