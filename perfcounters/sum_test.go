package perfcounters

import "testing"

func TestSumOfHistogramsTakesItsPercentilesNames(t *testing.T) {
	for name, tt := range map[string]struct {
		value   Value
		refused bool
	}{
		"histograms have percentiles": {Sum(new(Histogram), new(Histogram)), true},
		"so does a sum of their sums": {Sum(Sum(new(Histogram))), true},
		"averages have none":          {Sum(new(Average), new(Average)), false},
	} {
		_, err := new(Registry).Add(Section{Name: "s", Counters: []Desc{
			{Name: "lat", Value: tt.value},
			{Name: "lat_p99", Value: new(Gauge)},
		}})
		if got := err != nil; got != tt.refused {
			t.Errorf("%s: Add gave %v, want refused = %t", name, err, tt.refused)
		}
	}
}
