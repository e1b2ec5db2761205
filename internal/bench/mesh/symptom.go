package mesh

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

const (
	lossyPercent = 1 // of segments resent

	// A pair is slow if it is this many times worse than the median pair. Its round trip
	// must also be longer by slowMicros, since a core that wakes from sleep costs that much.
	slowFactor = 4
	slowMicros = 500
)

// A Metric is one figure of the pairs that work.
type Metric struct {
	Title string
	Of    func(Pair) float64
	Bad   func(Pair) bool // whether the pair stands out by it
}

// Metrics returns the round trip, the throughput and the loss, each judged against r's own median.
func (r *Report) Metrics() (trip, rate, loss Metric) {
	trip = Metric{Title: "Shortest round trip of 64 B" + onRail(r.Rail) + ", µs", Of: func(p Pair) float64 { return p.MinRTT }}
	rate = Metric{Title: "Throughput of " + load.FormatSize(r.Size) + " messages" + onRail(r.Rail) + ", MB/s", Of: func(p Pair) float64 { return p.BytesPerSec / 1e6 }}
	loss = Metric{Title: "TCP segments resent" + onRail(r.Rail) + ", %", Of: func(p Pair) float64 { return p.Resent }}
	usualTrip, usualRate := trip.median(r.usual), rate.median(r.usual)
	trip.Bad = func(p Pair) bool { return p.OK && trip.Of(p) > max(slowFactor*usualTrip, usualTrip+slowMicros) }
	rate.Bad = func(p Pair) bool { return p.OK && rate.Of(p) < usualRate/slowFactor }
	loss.Bad = func(p Pair) bool { return p.OK && p.Resent >= lossyPercent }
	return trip, rate, loss
}

// median returns 0 if none of pairs works.
func (m Metric) median(pairs []Pair) float64 {
	var sample report.Sample
	for _, p := range filter(pairs, Pair.works) {
		sample = append(sample, m.Of(p))
	}
	if len(sample) == 0 {
		return 0
	}
	return sample.Median()
}

func (p Pair) works() bool  { return p.OK }
func (p Pair) failed() bool { return !p.OK }

func filter(pairs []Pair, keep func(Pair) bool) []Pair {
	return slices.DeleteFunc(slices.Clone(pairs), func(p Pair) bool { return !keep(p) })
}

// A symptom is one way in which a pair can be bad.
type symptom struct {
	cause    Cause
	shows    func(Pair) bool
	describe func(bad []Pair) string
}

// symptoms come gravest first, since each also brings on those after it.
func (r *Report) symptoms() []symptom {
	trip, rate, loss := r.Metrics()
	compare := func(m Metric, format string) func([]Pair) string {
		return func(bad []Pair) string {
			return fmt.Sprintf(format+", where the median pair has %s", report.Number(m.median(bad)), report.Number(m.median(r.usual)))
		}
	}
	return []symptom{
		{Failing, Pair.failed, commonestFailure},
		{Fallback, Pair.FellBack, func([]Pair) string { return "TCP in place of RDMA; msgrctl ping says why" }},
		{Lossy, loss.Bad, compare(loss, "%s%% of TCP segments resent")},
		{Slow, rate.Bad, compare(rate, "%s MB/s")},
		{Slow, trip.Bad, compare(trip, "a round trip of %s µs")},
	}
}

func commonestFailure(bad []Pair) string {
	example, _ := commonest(bad, func(p Pair) string { return p.FailedStep })
	return fmt.Sprintf("at the step %q: %s", example.FailedStep, example.Error)
}

// commonest returns the first of the pairs that have the commonest key, and how many have it.
func commonest[K comparable](pairs []Pair, key func(Pair) K) (example Pair, count int) {
	counts := map[K]int{}
	for _, p := range pairs {
		counts[key(p)]++
	}
	for _, p := range pairs {
		if counts[key(p)] > count {
			example, count = p, counts[key(p)]
		}
	}
	return example, count
}
