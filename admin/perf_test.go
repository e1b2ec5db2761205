package admin

import (
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
)

func sampleCounters() *perfcounters.Registry {
	var (
		r       perfcounters.Registry
		sent    perfcounters.Counter
		queued  perfcounters.Gauge
		busy    perfcounters.Time
		wait    perfcounters.Average
		latency perfcounters.Histogram
	)
	sent.Add(math.MaxUint64)
	queued.Set(3)
	busy.Add(1e8*time.Second + 1)
	wait.Observe(time.Millisecond)
	wait.Observe(2 * time.Millisecond)
	latency.Observe(100)
	must(r.Add(perfcounters.Section{Name: "a", Counters: []perfcounters.Desc{
		{Name: "sent", Description: "Bytes sent", Nick: "tx", Unit: perfcounters.Bytes, Priority: perfcounters.Critical, Value: &sent},
		{Name: "queued", Value: &queued},
		{Name: "busy", Value: &busy},
		{Name: "wait", Value: &wait},
	}}))
	must(r.Add(perfcounters.Section{Name: "b", Counters: []perfcounters.Desc{{Name: "lat", Value: &latency}}}))
	for _, peer := range []string{"1", `"2"`} {
		must(r.Add(perfcounters.Section{Name: "peer", Labels: map[string]string{"id": peer},
			Counters: []perfcounters.Desc{{Name: "queued", Value: &queued}}}))
	}
	return &r
}

func TestPerfCommands(t *testing.T) {
	_, path := listen(t, Options{Counters: sampleCounters()})
	const (
		a = `{"sent":18446744073709551615,"queued":3,"busy":100000000.000000001,"wait":{"avgcount":2,"sum":0.003000000,"avgtime":0.001500000}}`
		b = `{"lat":{"avgcount":1,"sum":0.000000100,"avgtime":0.000000100},"lat_p50":0.000000099,"lat_p99":0.000000102,"lat_p999":0.000000102}`
	)
	for _, step := range []struct{ words, want string }{
		{"perf dump", `{"a":` + a + `,"b":` + b + `}`},
		{"perfcounters_dump", `{"a":` + a + `,"b":` + b + `}`},
		{"perf dump a queued", `{"a":{"queued":3}}`},
		{"perf dump peer", `{}`},
		{"counter dump", `{"a":[{"labels":{},"counters":` + a + `}],"b":[{"labels":{},"counters":` + b + `}],` +
			`"peer":[{"labels":{"id":"1"},"counters":{"queued":3}},{"labels":{"id":"\"2\""},"counters":{"queued":3}}]}`},
		{"perf schema a sent", `{"a":{"sent":{"type":10,"metric_type":"counter","value_type":"integer",` +
			`"description":"Bytes sent","nick":"tx","priority":10,"units":"bytes"}}}`},
		{"perf reset a", `{"success":"perf reset a"}`},
		{"perf dump", `{"a":{"sent":0,"queued":3,"busy":0.000000000,"wait":{"avgcount":0,"sum":0.000000000,"avgtime":0.000000000}},"b":` + b + `}`},
		{"perf reset all", `{"success":"perf reset all"}`},
		{"perf dump b lat_p50", `{"b":{"lat_p50":0.000000000}}`},
	} {
		if got := run(t, path, step.words); got != step.want {
			t.Errorf("%s:\n got %s\nwant %s", step.words, got, step.want)
		}
	}
	_, err := Client{path}.Run(t.Context(), Compact, "perf", "reset", "c")
	if wantError(t, err, "all, a, b, peer"); !errors.Is(err, syscall.ENOENT) {
		t.Errorf("resetting an unknown section: got %#v, want ENOENT", err)
	}
}

func TestSchemaTypes(t *testing.T) {
	_, path := listen(t, Options{Counters: sampleCounters()})
	for words, want := range map[string]string{
		"perf schema a queued":    `{"type":2,"metric_type":"gauge","value_type":"integer",`,
		"perf schema a busy":      `{"type":1,"metric_type":"gauge","value_type":"real",`,
		"perf schema b lat":       `{"type":5,"metric_type":"gauge","value_type":"real-integer-pair",`,
		"perf schema b lat_p99":   `{"type":1,`,
		"perf histogram schema b": `{"lat":{"type":26,"metric_type":"counter","value_type":"integer-2d-histogram",`,
		"counter schema":          `{"labels":{"id":"1"},"counters":{"queued":{"type":2,`,
	} {
		if got := run(t, path, words); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s in it", words, got, want)
		}
	}
}

func TestHistogramAxesLocateAnObservation(t *testing.T) {
	_, path := listen(t, Options{Counters: sampleCounters()})
	var dump map[string]map[string]struct {
		Axes []struct {
			Buckets int
			Ranges  []struct{ Min, Max int64 }
		}
		Values [][]uint64
	}
	check(Client{path}.Call(t.Context(), "perf histogram dump", map[string]any{"logger": "b"}, &dump))
	h := dump["b"]["lat"]
	for i, n := range []int{len(h.Values), len(h.Values[0])} {
		if h.Axes[i].Buckets != n || len(h.Axes[i].Ranges) != n {
			t.Fatalf("axis %d is %+v, for %d values", i, h.Axes[i], n)
		}
	}
	// 100 ns lies in the fifth eighth of 64 to 127.
	if r := h.Axes[0].Ranges[2]; r.Min != 64 || r.Max != 127 || h.Axes[1].Ranges[4].Min != 4 || h.Values[2][4] != 1 {
		t.Errorf("got %+v", h)
	}
}
