package gometrics

import (
	"encoding/json"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rcrowley/go-metrics"
	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/perfcounters"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func namesIn(host metrics.Registry) string {
	return strings.Join(slices.Sorted(maps.Keys(host.GetAll())), " ")
}

func oneCounter(section string, c *perfcounters.Counter) perfcounters.Section {
	return perfcounters.Section{Name: section, Counters: []perfcounters.Desc{{Name: "n", Value: c}}}
}

func TestViewsReadThrough(t *testing.T) {
	var (
		ours    perfcounters.Registry
		sent    perfcounters.Counter
		queued  perfcounters.Gauge
		busy    perfcounters.Time
		latency perfcounters.Histogram
	)
	must(ours.Add(perfcounters.Section{Name: "s", Counters: []perfcounters.Desc{
		{Name: "sent", Value: &sent}, {Name: "queued", Value: &queued}, {Name: "busy", Value: &busy}, {Name: "lat", Value: &latency},
	}}))
	host := metrics.NewRegistry()
	must(Export(&ours, host))
	sent.Add(3)
	queued.Set(-4)
	busy.Add(1500 * time.Millisecond)
	latency.Observe(2 * time.Second)

	view := host.Get("s.sent").(metrics.Counter)
	before := view.Snapshot()
	view.Clear()
	sent.Inc()
	if before.Count() != 3 {
		t.Errorf("a snapshot moved to %d, want 3", before.Count())
	}
	var got map[string]struct{ Count, Value float64 }
	if err := json.Unmarshal(must(json.Marshal(host)), &got); err != nil {
		t.Fatal(err)
	}
	if got["s.sent"].Count != 4 || got["s.queued"].Value != -4 || got["s.busy"].Value != 1.5 ||
		got["s.lat.avgcount"].Count != 1 || got["s.lat.sum"].Value != 2 || math.Abs(got["s.lat_p99"].Value-2) > 0.25 {
		t.Errorf("the host sees %+v", got)
	}
}

func TestViewsFollowSectionsAndLeaveNothing(t *testing.T) {
	var ours perfcounters.Registry
	host := metrics.NewRegistry()
	metrics.NewRegisteredCounter("hosts", host)
	first := must(ours.Add(oneCounter("first", new(perfcounters.Counter))))
	views := must(Export(&ours, host))
	first.Remove()
	must(ours.Add(oneCounter("second", new(perfcounters.Counter))))
	if err := views.Refresh(); err != nil {
		t.Fatal(err)
	}
	if got, want := namesIn(host), "hosts second.n"; got != want {
		t.Errorf("after Refresh: got %q, want %q", got, want)
	}
	views.Remove()
	if got, want := namesIn(host), "hosts"; got != want {
		t.Errorf("after Remove: got %q, want %q", got, want)
	}
}

func TestExportNeverReplacesAHostsMetric(t *testing.T) {
	var ours perfcounters.Registry
	must(ours.Add(oneCounter("a", new(perfcounters.Counter))))
	must(ours.Add(oneCounter("b", new(perfcounters.Counter))))
	host := metrics.NewRegistry()
	theirs := metrics.NewRegisteredCounter("a.n", host)
	if _, err := Export(&ours, host); err == nil || namesIn(host) != "a.n" || host.Get("a.n") != theirs {
		t.Errorf("got error %v and metrics %q; want an error, and only the host's own", err, namesIn(host))
	}
	must(Export(&ours, metrics.NewPrefixedChildRegistry(host, "msgr."))).Remove()
}

// fixedMeter spares the test the goroutine that a real Meter starts for ever.
type fixedMeter struct{ metrics.NilMeter }

func (fixedMeter) Count() int64   { return 9 }
func (fixedMeter) Rate1() float64 { return 0.5 }

func TestImportShowsEveryKindOfMetric(t *testing.T) {
	var ours perfcounters.Registry
	host := metrics.NewRegistry()
	must(Import(host, &ours, "host"))

	metrics.NewRegisteredCounter("counter", host).Dec(2)
	metrics.NewRegisteredGauge("gauge", host).Update(7)
	metrics.NewRegisteredGaugeFloat64("nan", host).Update(math.NaN())
	metrics.NewRegisteredHistogram("sizes", host, metrics.NewUniformSample(8)).Update(40)
	host.GetOrRegister("meter", fixedMeter{})
	timer := metrics.NewCustomTimer(metrics.NewHistogram(metrics.NewUniformSample(8)), metrics.NilMeter{})
	host.GetOrRegister("timer", timer)
	timer.Update(time.Second)
	metrics.NewRegisteredGauge("meter_count", host).Update(1) // loses to the meter's

	got := make(map[string]float64)
	for _, s := range ours.Snapshot()[0].Samples {
		got[s.Name] += float64(s.Count) + float64(s.Level) + s.Float
	}
	want := map[string]float64{
		"counter": -2, "gauge": 7, "nan": 0, "meter_count": 9, "meter_rate1": 0.5,
		"sizes_count": 1, "sizes_mean": 40, "sizes_p50": 40, "sizes_p99": 40, "sizes_p999": 40,
		"timer_count": 1, "timer_rate1": 0, "timer_mean": 1, "timer_p50": 1, "timer_p99": 1, "timer_p999": 1,
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBothWaysAtOnceEchoNothing(t *testing.T) {
	var ours perfcounters.Registry
	host := metrics.NewRegistry()
	metrics.NewRegisteredCounter("theirs", host)
	must(ours.Add(oneCounter("ours", new(perfcounters.Counter))))
	must(Import(host, &ours, "host"))
	must(Export(&ours, host))
	if got, want := namesIn(host), "ours.n theirs"; got != want {
		t.Errorf("the host has %q, want %q", got, want)
	}
	if got := ours.Snapshot()[0].Samples; len(got) != 1 || got[0].Name != "theirs" {
		t.Errorf("imported %+v, want only the host's own counter", got)
	}
}
