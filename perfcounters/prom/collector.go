// Package prom exports perf counters and stall findings to Prometheus.
//
// The counter msgr_recv_messages of the section AsyncMessenger::Worker-0 becomes
//
//	msgr_worker_recv_messages_total{section="AsyncMessenger::Worker-0"}
package prom

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

// Options says what to export.
type Options struct {
	Counters *perfcounters.Registry

	// Findings, if set, gives the stalls that are going on, as a messenger's
	// Diagnose does. They become msgr_stalls and msgr_stall_age_seconds.
	Findings func() []stack.Finding

	Logger *slog.Logger // for [Listen]
}

// NewCollector returns a collector for a service's own Prometheus registry.
// It reads at each scrape, and follows sections as they come and go.
func NewCollector(o Options) prometheus.Collector { return &collector{o} }

type collector struct{ Options }

// Describe sends nothing, as the set of metrics is not fixed.
func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	families := newFamilies()
	for _, section := range c.Counters.Snapshot() {
		labels := labelsOf(section)
		for _, s := range section.Samples {
			name, help := families.of(section.Family, s)
			out <- metricOf(prometheus.NewDesc(name, help, nil, labels), s.Reading)
		}
	}
	if c.Findings != nil {
		collectFindings(out, c.Findings())
	}
}

func metricOf(desc *prometheus.Desc, r perfcounters.Reading) prometheus.Metric {
	var m prometheus.Metric
	var err error
	switch r.Kind {
	case perfcounters.KindCounter:
		m, err = prometheus.NewConstMetric(desc, prometheus.CounterValue, float64(r.Count))
	case perfcounters.KindGauge:
		m, err = prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(r.Level))
	case perfcounters.KindFloat:
		m, err = prometheus.NewConstMetric(desc, prometheus.GaugeValue, r.Float)
	case perfcounters.KindTime:
		m, err = prometheus.NewConstMetric(desc, prometheus.CounterValue, r.Sum.Seconds())
	case perfcounters.KindAverage:
		m, err = prometheus.NewConstSummary(desc, r.Count, r.Sum.Seconds(), nil)
	case perfcounters.KindHistogram:
		m, err = prometheus.NewConstHistogram(desc, r.Count, r.Sum.Seconds(), bucketsOf(r.Distribution))
	}
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return m
}

// bucketsOf makes one bucket of each row. The last row has no end, and is +Inf.
func bucketsOf(d *perfcounters.Distribution) map[float64]uint64 {
	buckets := make(map[float64]uint64)
	var below uint64
	for row := range perfcounters.HistogramRows - 1 {
		for _, n := range d.Buckets[row] {
			below += n
		}
		_, end := perfcounters.BucketRange(row, perfcounters.HistogramColumns-1)
		buckets[float64(end)/1e9] = below
	}
	return buckets
}

const (
	stallsName   = "msgr_stalls"
	stallAgeName = "msgr_stall_age_seconds"
)

// collectFindings always sends every known cause, so that a healthy service
// can be told from a missing one. Peers are no label: they have no bound.
func collectFindings(out chan<- prometheus.Metric, findings []stack.Finding) {
	type tally struct{ count, oldest float64 }
	tallies := map[stack.Cause]tally{
		stack.HandlerSlow: {}, stack.PeerNotReading: {}, stack.PeerStalledMidMessage: {},
		stack.RxChunksHeld: {}, stack.RxPoolExhausted: {}, stack.NoCredits: {}, stack.CompletionsLate: {},
		stack.RouterBuffersExhausted: {}, stack.HandshakesPending: {}, stack.Reconnecting: {},
		stack.CallsUnanswered: {}, stack.RequestsHeld: {}, stack.Deadlock: {}, stack.SendBudgetExhausted: {},
		stack.NetworkLosing: {}, stack.NetworkSlow: {}, stack.DialFailing: {}, stack.DescriptorsExhausted: {}, stack.RailDown: {},
	}
	for _, f := range findings {
		cause := cmp.Or(f.Cause, "unknown")
		tallies[cause] = tally{tallies[cause].count + 1, max(tallies[cause].oldest, f.AgeSeconds)}
	}
	stalls := prometheus.NewDesc(stallsName, "Stalls that are going on now", []string{"cause"}, nil)
	age := prometheus.NewDesc(stallAgeName, "How long the oldest stall has lasted", []string{"cause"}, nil)
	for _, cause := range slices.Sorted(maps.Keys(tallies)) {
		label := validText(string(cause))
		out <- prometheus.MustNewConstMetric(stalls, prometheus.GaugeValue, tallies[cause].count, label)
		out <- prometheus.MustNewConstMetric(age, prometheus.GaugeValue, tallies[cause].oldest, label)
	}
}
