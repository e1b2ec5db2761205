package perfcounters

import (
	"math"
	"time"
)

// A Kind is the type of a [Reading]. It determines which fields are set.
type Kind uint8

// The kinds, each with the fields of a Reading that it sets.
const (
	KindCounter   Kind = iota // Count
	KindGauge                 // Level
	KindFloat                 // Float
	KindTime                  // Sum
	KindAverage               // Count, Sum
	KindHistogram             // Count, Sum, Distribution
)

// A Reading is the content of a [Value] at one moment. Kind says which of the other
// fields are set.
type Reading struct {
	Kind         Kind
	Count        uint64
	Level        int64
	Float        float64
	Sum          time.Duration
	Distribution *Distribution
}

// since subtracts the reading at the last reset from r. If r is the smaller, its
// source has restarted by itself, and r is returned unchanged.
func (r Reading) since(reset Reading) Reading {
	if r.Kind != reset.Kind || r.Count < reset.Count || r.Kind == KindTime && r.Sum < reset.Sum {
		return r
	}
	r.Count -= reset.Count
	r.Sum -= reset.Sum
	if reset.Distribution != nil {
		r.Distribution = r.Distribution.Since(reset.Distribution)
	}
	return r
}

// A Value is something that can be published in a [Section]: a [*Counter], [*Gauge],
// [*Time], [*Average] or [*Histogram]; a [CounterFunc], [GaugeFunc], [FloatFunc] or
// [TimeFunc]; or the result of [HighWater.Of], [LowWater.Of] or [Sum].
type Value interface{ read() Reading }

// A mark is a Value that a reset restarts.
type mark interface{ restart() }

func (c *Counter) read() Reading    { return Reading{Kind: KindCounter, Count: c.Load()} }
func (f CounterFunc) read() Reading { return Reading{Kind: KindCounter, Count: f()} }
func (g *Gauge) read() Reading      { return Reading{Kind: KindGauge, Level: g.Load()} }
func (f GaugeFunc) read() Reading   { return Reading{Kind: KindGauge, Level: f()} }
func (t *Time) read() Reading       { return Reading{Kind: KindTime, Sum: t.Load()} }
func (f TimeFunc) read() Reading    { return Reading{Kind: KindTime, Sum: f()} }

func (f FloatFunc) read() Reading {
	v := f()
	if math.IsNaN(v) || math.IsInf(v, 0) {
		v = 0 // JSON has no way to say them
	}
	return Reading{Kind: KindFloat, Float: v}
}

func (a *Average) read() Reading {
	count, sum := a.Load()
	return Reading{Kind: KindAverage, Count: count, Sum: sum}
}

func (h *Histogram) read() Reading {
	d := h.Load()
	return Reading{Kind: KindHistogram, Count: d.Count(), Sum: d.Sum, Distribution: d}
}

type highWaterOf struct {
	mark  *HighWater
	level Level
}

func (h highWaterOf) read() Reading {
	h.mark.Observe(h.level.Load())
	return Reading{Kind: KindGauge, Level: h.mark.Load()}
}

func (h highWaterOf) restart() {
	h.mark.n.Store(0)
	h.mark.Observe(h.level.Load())
}

type lowWaterOf struct {
	mark  *LowWater
	level Level
}

func (l lowWaterOf) read() Reading {
	l.mark.Observe(l.level.Load())
	return Reading{Kind: KindGauge, Level: l.mark.Load()}
}

func (l lowWaterOf) restart() {
	l.mark.depth.n.Store(0)
	l.mark.Observe(l.level.Load())
}
