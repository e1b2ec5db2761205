package perfcounters

import (
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func mustAdd(t *testing.T, r *Registry, s Section) *Registration {
	t.Helper()
	g, err := r.Add(s)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func mustRead(t *testing.T, r *Registry, name string) Reading {
	t.Helper()
	reading, found := r.Read("s", name)
	if !found {
		t.Fatalf("no counter %q", name)
	}
	return reading
}

func sectionNames(r *Registry) (names []string) {
	for _, s := range r.Snapshot() {
		names = append(names, s.Name)
	}
	return names
}

func TestSectionsTakeTheFirstFreeNumber(t *testing.T) {
	var r Registry
	worker, dispatcher := Section{Name: "W", Numbering: Numbered}, Section{Name: "D", Numbering: NumberedIfTaken}
	first := mustAdd(t, &r, worker)
	for range 10 {
		mustAdd(t, &r, worker)
	}
	mustAdd(t, &r, dispatcher)
	mustAdd(t, &r, dispatcher)
	first.Remove()
	mustAdd(t, &r, worker)
	first.Remove() // must leave its successor alone
	if got, want := sectionNames(&r), strings.Fields("D D-1 W-0 W-1 W-2 W-3 W-4 W-5 W-6 W-7 W-8 W-9 W-10"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestInstancesShareAFamily(t *testing.T) {
	var r Registry
	for _, instance := range []string{"b", "a", "b"} {
		mustAdd(t, &r, Section{Name: "s", Instance: instance, Numbering: NumberedIfTaken})
	}
	if got, want := sectionNames(&r), []string{"s-a", "s-b", "s-b-1"}; !slices.Equal(got, want) || r.Snapshot()[2].Family != "s" {
		t.Errorf("got %q of the family %q, want %q of s", got, r.Snapshot()[2].Family, want)
	}
}

func TestBadSectionsAreRefused(t *testing.T) {
	var r Registry
	labels := map[string]string{"a": "1", "b": "2"}
	mustAdd(t, &r, Section{Name: "p"})
	mustAdd(t, &r, Section{Name: "p", Labels: labels})
	mustAdd(t, &r, Section{Name: "p", Labels: map[string]string{"a": `1" "b":"2`}})
	c := new(Counter)
	for _, tt := range []struct {
		section Section
		want    string
	}{
		{Section{}, "no name"},
		{Section{Name: "p", Labels: map[string]string{}}, "taken"},
		{Section{Name: "p", Labels: labels}, "taken"},
		{Section{Name: "s", Counters: []Desc{{Value: c}}}, "no name"},
		{Section{Name: "s", Counters: []Desc{{Name: "x"}}}, "no Value"},
		{Section{Name: "s", Counters: []Desc{{Name: "x", Nick: "fiver", Value: c}}}, "nick"},
		{Section{Name: "s", Counters: []Desc{{Name: "x", Value: c}, {Name: "x", Value: c}}}, `named "x"`},
		{Section{Name: "s", Counters: []Desc{{Name: "x", Value: new(Histogram)}, {Name: "x_p99", Value: c}}}, `named "x_p99"`},
	} {
		if _, err := r.Add(tt.section); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got %v, want an error with %q", tt.section, err, tt.want)
		}
	}
}

func TestNilRegistryPublishesNothing(t *testing.T) {
	var r *Registry
	s := Section{Name: "s", Counters: []Desc{{Name: "x", Value: new(Counter)}}}
	mustAdd(t, r, s)
	mustAdd(t, r, s).Remove()
	r.ResetAll()
	if _, found := r.Read("s", "x"); found || r.Reset("s") || len(r.Snapshot()) > 0 {
		t.Error("a nil Registry has a section")
	}
}

func TestResetRestartsAllButGauges(t *testing.T) {
	var r Registry
	var v everyValue
	var other Counter
	mustAdd(t, &r, Section{Name: "other", Counters: []Desc{{Name: "n", Value: &other}}})
	mustAdd(t, &r, Section{Name: "s", Counters: []Desc{
		{Name: "counter", Value: &v.counter},
		{Name: "counter func", Value: CounterFunc(v.counter.Load)},
		{Name: "gauge", Value: &v.gauge},
		{Name: "gauge func", Value: GaugeFunc(v.gauge.Load)},
		{Name: "high", Value: v.high.Of(&v.gauge)},
		{Name: "low", Value: v.low.Of(GaugeFunc(v.gauge.Load))},
		{Name: "time", Value: &v.time},
		{Name: "time func", Value: TimeFunc(v.time.Load)},
		{Name: "average", Value: &v.average},
		{Name: "histogram", Value: &v.histogram},
	}})
	other.Inc()
	v.update(1)
	v.update(100)
	v.histogram.Observe(time.Second)
	if high, low := mustRead(t, &r, "high").Level, mustRead(t, &r, "low").Level; high != 100 || low != 1 {
		t.Errorf("the marks are %d and %d, want 100 and 1", high, low)
	}
	if !r.Reset("s") || r.Reset("missing") {
		t.Error("Reset misreports which sections there are")
	}
	v.update(6)

	if got := mustRead(t, &r, "histogram"); got.Count != 1 || got.Sum != 5 || got.Distribution.Quantile(1) > 8 {
		t.Errorf("histogram: got %+v, want one observation of 5ns", got)
	}
	for name, want := range map[string]Reading{
		"counter":      {Kind: KindCounter, Count: 1},
		"counter func": {Kind: KindCounter, Count: 1},
		"gauge":        {Kind: KindGauge, Level: 6},
		"gauge func":   {Kind: KindGauge, Level: 6},
		"high":         {Kind: KindGauge, Level: 6},
		"low":          {Kind: KindGauge, Level: 4}, // the level at the reset
		"time":         {Kind: KindTime, Sum: 3},
		"time func":    {Kind: KindTime, Sum: 3},
		"average":      {Kind: KindAverage, Count: 1, Sum: 4},
	} {
		if got := mustRead(t, &r, name); got != want {
			t.Errorf("%s: got %+v, want %+v", name, got, want)
		}
	}
	if got := v.counter.Load(); got != 3 {
		t.Errorf("the owner sees %d, want 3", got)
	}
	if got, _ := r.Read("other", "n"); got.Count != 1 {
		t.Errorf("another section's counter is %d, want 1", got.Count)
	}
}

func TestValuesKeptElsewhereStayInRange(t *testing.T) {
	var r Registry
	count := uint64(10)
	mustAdd(t, &r, Section{Name: "s", Counters: []Desc{
		{Name: "restarts", Value: CounterFunc(func() uint64 { return count })},
		{Name: "nan", Value: FloatFunc(math.NaN)},
		{Name: "unseen", Value: new(LowWater).Of(GaugeFunc(func() int64 { return 7 }))},
	}})
	if got := mustRead(t, &r, "unseen").Level; got != 7 {
		t.Errorf("a low-water mark with no observation is %d, want its level, 7", got)
	}
	r.ResetAll()
	count = 2
	if got := mustRead(t, &r, "restarts").Count; got != 2 {
		t.Errorf("a count that restarted is %d, want 2", got)
	}
	if got := mustRead(t, &r, "nan").Float; got != 0 {
		t.Errorf("NaN reads as %v, want 0", got)
	}
}

func TestReadersNeverSeeMoreThanWasCounted(t *testing.T) {
	var r Registry
	var c Counter
	mustAdd(t, &r, Section{Name: "s", Counters: []Desc{{Name: "n", Value: &c}}})
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 500 {
				c.Inc()
				g, _ := r.Add(Section{Name: "passing", Numbering: Numbered})
				r.ResetAll()
				g.Remove()
				if got, _ := r.Read("s", "n"); got.Count > c.Load() {
					t.Errorf("read %d of %d", got.Count, c.Load())
				}
			}
		})
	}
	wg.Wait()
}

func TestAValueMayUseItsRegistry(t *testing.T) {
	var r Registry
	mustAdd(t, &r, Section{Name: "s", Counters: []Desc{{Name: "n", Value: GaugeFunc(func() int64 {
		mustAdd(t, &r, Section{Name: "late"}).Remove()
		return 1
	})}}})
	if got := r.Snapshot()[0].Samples[0].Level; got != 1 {
		t.Errorf("got %d, want 1", got)
	}
}
