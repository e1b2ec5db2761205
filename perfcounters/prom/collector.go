// Package prom exports perf counters and stall findings to Prometheus. Use
// [NewCollector] to add them to a Prometheus registry that the service already has, or
// [Listen] to serve /metrics on a port of its own.
//
// Names are converted to Prometheus conventions. For example, the counter
// msgr_recv_messages in the section AsyncMessenger::Worker-0 becomes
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

// Options selects what to export. All fields are optional.
type Options struct {
	// Counters is the registry whose sections are exported.
	Counters *perfcounters.Registry

	// Findings is called at each scrape for the current stalls; pass a messenger's
	// Diagnose method. They are exported, by cause, as msgr_stalls and
	// msgr_stall_age_seconds.
	Findings func() []stack.Finding

	// Logger receives the errors of the server that [Listen] starts. It defaults to
	// [slog.Default].
	Logger *slog.Logger
}

// NewCollector returns a collector to register with a Prometheus registry. It reads
// the counters at each scrape, so it picks up sections as they are added and removed.
// Because its set of metrics can change, it is an unchecked collector.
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
