package gometrics

import (
	"cmp"
	"slices"
	"time"

	"github.com/rcrowley/go-metrics"

	"github.com/asyncmsgr/msgr/internal/percentile"
	"github.com/asyncmsgr/msgr/perfcounters"
)

// Import publishes the metrics in from, including those registered later, as one
// section of to. Remove the returned Registration to undo it. Metrics are converted as
// follows:
//
//   - A Counter or Gauge becomes a gauge, since a go-metrics Counter can decrease.
//   - A Meter becomes NAME_count and NAME_rate1.
//   - A Histogram becomes NAME_count, NAME_mean, NAME_p50, NAME_p99 and NAME_p999.
//   - A Timer becomes all of these, with times in seconds.
//
// Health checks and metrics created by [Export] are skipped.
func Import(from metrics.Registry, to *perfcounters.Registry, section string) (*perfcounters.Registration, error) {
	return to.Add(perfcounters.Section{Name: section, Dynamic: func() []perfcounters.Desc {
		var descs []perfcounters.Desc
		from.Each(func(name string, metric any) { descs = append(descs, describe(name, metric)...) })
		slices.SortFunc(descs, func(a, b perfcounters.Desc) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Description, b.Description))
		})
		return descs
	}})
}

// imported marks a Value, so that Export does not hand it back to the host.
type imported struct{ perfcounters.Value }

func isImported(v perfcounters.Value) bool {
	_, ok := v.(imported)
	return ok
}

// sampled is what a Histogram and a Timer have in common. Their Snapshot
// methods are avoided: they panic on parts that the host made itself.
type sampled interface {
	Mean() float64
	Percentile(float64) float64
}

func describe(name string, metric any) []perfcounters.Desc {
	var descs []perfcounters.Desc
	add := func(suffix, what string, v perfcounters.Value) {
		descs = append(descs, perfcounters.Desc{
			Name: name + suffix, Description: name + ": " + what, Priority: perfcounters.Useful, Value: imported{v},
		})
	}
	addCount := func(count func() int64) {
		add("_count", "events", perfcounters.CounterFunc(func() uint64 { return uint64(max(count(), 0)) }))
	}
	addRate := func(rate func() float64) {
		add("_rate1", "events a second, over about a minute", perfcounters.FloatFunc(rate))
	}
	addSample := func(m sampled, unit float64) {
		add("_mean", "the sample's mean", perfcounters.FloatFunc(func() float64 { return m.Mean() / unit }))
		for _, p := range percentile.Published() {
			add(p.Suffix, "a percentile of the sample",
				perfcounters.FloatFunc(func() float64 { return m.Percentile(p.Quantile) / unit }))
		}
	}
	switch m := metric.(type) {
	case counterView, gaugeView, floatView:
	case metrics.Counter:
		add("", "a go-metrics counter", perfcounters.GaugeFunc(m.Count))
	case metrics.Gauge:
		add("", "a go-metrics gauge", perfcounters.GaugeFunc(m.Value))
	case metrics.GaugeFloat64:
		add("", "a go-metrics gauge", perfcounters.FloatFunc(m.Value))
	case metrics.Meter:
		addCount(m.Count)
		addRate(m.Rate1)
	case metrics.Histogram:
		addCount(m.Count)
		addSample(m, 1)
	case metrics.Timer:
		addCount(m.Count)
		addRate(m.Rate1)
		addSample(m, float64(time.Second))
	}
	return descs
}
