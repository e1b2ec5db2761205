package rdma

import (
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

// counterSections returns what the stack publishes, whatever the number of workers.
func (st *Stack) counterSections() []perfcounters.Section {
	return []perfcounters.Section{st.addUp(st.dispatcherSection), st.addUp(st.workerSection)}
}

// addUp merges the section that describe gives for each worker.
func (st *Stack) addUp(describe func(*meter.Counters) perfcounters.Section) perfcounters.Section {
	section := describe(st.counters)
	parts := make([][]perfcounters.Value, len(section.Counters))
	for _, w := range st.workers {
		for i, d := range describe(&w.counters).Counters {
			parts[i] = append(parts[i], d.Value)
		}
	}
	for i, values := range parts {
		section.Counters[i].Value = sumOf(values)
	}
	return section
}

// sumOf adds up the workers' values. A mark or a GaugeFunc covers the whole stack already.
func sumOf(values []perfcounters.Value) perfcounters.Value {
	switch values[0].(type) {
	case *perfcounters.Counter, perfcounters.CounterFunc, *perfcounters.Gauge, *perfcounters.Time:
		return perfcounters.Sum(values[0], values[1:]...)
	}
	return values[0]
}

// total returns the sum of one gauge of every worker.
func (st *Stack) total(gauge func(*meter.Counters) *perfcounters.Gauge) perfcounters.GaugeFunc {
	return func() (sum int64) {
		for _, w := range st.workers {
			sum += gauge(&w.counters).Load()
		}
		return sum
	}
}

func (st *Stack) polling() (n int64) {
	for _, d := range st.openDevices() {
		if d.dispatcher.Polling() {
			n++
		}
	}
	return n
}

func (st *Stack) fewestCredits() int64 {
	fewest := int64(st.options.Credits)
	for _, w := range st.workers {
		fewest = min(fewest, w.credits.Free())
	}
	return fewest
}

// fewest returns the lowest level of any open socket that has one.
func (st *Stack) fewest(most int, level func(*stream.Snapshot) (int, bool)) perfcounters.GaugeFunc {
	return func() int64 {
		lowest := most
		st.eachSocket(func(_ *socket, v *stream.Snapshot) {
			if n, ok := level(v); ok && v.State == stream.Open {
				lowest = min(lowest, n)
			}
		})
		return int64(lowest)
	}
}
