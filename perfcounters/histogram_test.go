package perfcounters

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestBucketsTileTheRangeAndHoldTheirEnds(t *testing.T) {
	var h Histogram
	var next time.Duration
	for row := range HistogramRows {
		for col := range HistogramColumns {
			low, high := BucketRange(row, col)
			if low != next || high <= low || row > 0 && high-low > low/8 {
				t.Fatalf("bucket %d,%d is %d to %d, after one that ends at %d", row, col, low, high, next)
			}
			next = high
			h.Observe(low)
			h.Observe(high - 1)
			if got := h.Load().Buckets[row][col]; got != 2 {
				t.Fatalf("bucket %d,%d holds %d of its two ends", row, col, got)
			}
		}
	}
}

func TestDurationsOutOfRangeLandAtTheEnds(t *testing.T) {
	var h Histogram
	h.Observe(-time.Second)
	h.Observe(time.Hour)
	d := h.Load()
	if d.Buckets[0][0] != 1 || d.Buckets[HistogramRows-1][HistogramColumns-1] != 1 || d.Sum != time.Hour {
		t.Errorf("got %+v, want one in the first bucket, one in the last, and a sum of 1h", d)
	}
}

func TestQuantilesAreWithinAnEighth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h Histogram
		all := make([]time.Duration, 1+random.IntN(2000))
		centre, spread := 8+10*random.Float64(), 3*random.Float64()
		for i := range all {
			all[i] = time.Duration(math.Exp(centre + spread*(2*random.Float64()-1)))
			h.Observe(all[i])
		}
		slices.Sort(all)
		for _, q := range []float64{0, 0.5, 0.99, 0.999, 1} {
			want := all[max(int(math.Ceil(q*float64(len(all))))-1, 0)]
			if got := h.Load().Quantile(q); (got - want).Abs() > want/8 {
				t.Fatalf("quantile %v of %d durations: got %v, want %v", q, len(all), got, want)
			}
		}
	}
	if got := new(Distribution).Quantile(0.5); got != 0 {
		t.Errorf("the median of nothing is %v, want 0", got)
	}
}

func TestQuantileOfZerosIsZero(t *testing.T) {
	var h Histogram
	for range 10 {
		h.Observe(0)
	}
	if got := h.Load().Quantile(0.99); got != 0 {
		t.Errorf("got %v, want 0", got)
	}
}
