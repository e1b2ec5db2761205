// Package gometrics bridges perf counters and github.com/rcrowley/go-metrics. [Export]
// makes perf counters visible in a go-metrics registry, and [Import] does the reverse.
// Values are read on demand: nothing is copied in the background, and no goroutine is
// started.
package gometrics

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/rcrowley/go-metrics"

	"github.com/asyncmsgr/msgr/internal/percentile"
	"github.com/asyncmsgr/msgr/perfcounters"
)

// Views is the set of metrics that [Export] has registered. It is safe for concurrent use.
type Views struct {
	from *perfcounters.Registry
	to   metrics.Registry

	mu         sync.Mutex // guards registered
	registered map[string]bool
}

// Export registers, in to, a read-only metric named SECTION.NAME for each counter in
// from. Sections with labels are skipped. If any name is already taken, Export
// registers nothing and returns an error.
//
// Times are in seconds. An average becomes NAME.avgcount and NAME.sum. A histogram
// becomes those two, plus NAME_p50, NAME_p99 and NAME_p999.
func Export(from *perfcounters.Registry, to metrics.Registry) (*Views, error) {
	v := &Views{from: from, to: to, registered: make(map[string]bool)}
	if err := v.Refresh(); err != nil {
		v.Remove()
		return nil, err
	}
	return v, nil
}

// Refresh registers and unregisters metrics to match the sections added or removed
// since [Export] or the last Refresh. The values of existing metrics are always
// current, and need no Refresh.
func (v *Views) Refresh() error {
	wanted := make(map[string]any)
	for _, section := range v.from.Snapshot() {
		for _, s := range section.Samples {
			if len(section.Labels) == 0 && !isImported(s.Value) {
				addViews(wanted, section.Name+"."+s.Name, s.Kind, func() perfcounters.Reading {
					r, _ := v.from.Read(section.Name, s.Name) // zero once the section is gone
					return r
				})
			}
		}
	}
	return v.replace(wanted)
}

// Remove unregisters all of the exported metrics.
func (v *Views) Remove() { _ = v.replace(nil) } // only registering can fail

func (v *Views) replace(wanted map[string]any) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	for name := range v.registered {
		if wanted[name] == nil {
			v.to.Unregister(name)
			delete(v.registered, name)
		}
	}
	var errs []error
	for name, metric := range wanted {
		if v.registered[name] {
			continue
		}
		if err := v.to.Register(name, metric); err != nil {
			errs = append(errs, fmt.Errorf("gometrics: export: %w; export to a metrics.NewPrefixedChildRegistry", err))
			continue
		}
		v.registered[name] = true
	}
	return errors.Join(errs...)
}

func addViews(views map[string]any, name string, kind perfcounters.Kind, read func() perfcounters.Reading) {
	count := counterView{func() int64 { return int64(min(read().Count, math.MaxInt64)) }}
	sum := floatView{func() float64 { return read().Sum.Seconds() }}
	switch kind {
	case perfcounters.KindCounter:
		views[name] = count
	case perfcounters.KindGauge:
		views[name] = gaugeView{func() int64 { return read().Level }}
	case perfcounters.KindFloat:
		views[name] = floatView{func() float64 { return read().Float }}
	case perfcounters.KindTime:
		views[name] = sum
	case perfcounters.KindAverage:
		views[name+".avgcount"], views[name+".sum"] = count, sum
	case perfcounters.KindHistogram:
		addViews(views, name, perfcounters.KindAverage, read)
		for _, p := range percentile.Published() {
			views[name+p.Suffix] = floatView{func() float64 {
				if d := read().Distribution; d != nil {
					return d.Quantile(p.Quantile).Seconds()
				}
				return 0
			}}
		}
	}
}

// The views ignore writes, where go-metrics' own read-only types panic:
// some reporters clear every counter that they have sent.
type (
	counterView struct{ read func() int64 }
	gaugeView   struct{ read func() int64 }
	floatView   struct{ read func() float64 }
)

func (v counterView) Count() int64              { return v.read() }
func (v counterView) Snapshot() metrics.Counter { return metrics.CounterSnapshot(v.read()) }
func (counterView) Clear()                      {}
func (counterView) Dec(int64)                   {}
func (counterView) Inc(int64)                   {}

func (v gaugeView) Value() int64            { return v.read() }
func (v gaugeView) Snapshot() metrics.Gauge { return metrics.GaugeSnapshot(v.read()) }
func (gaugeView) Update(int64)              {}

func (v floatView) Value() float64                 { return v.read() }
func (v floatView) Snapshot() metrics.GaugeFloat64 { return metrics.GaugeFloat64Snapshot(v.read()) }
func (floatView) Update(float64)                   {}
