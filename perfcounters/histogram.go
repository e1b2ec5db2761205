package perfcounters

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// A histogram's buckets are arranged in rows. The first row covers 0 to 64 ns, each
// later row ends at twice the end of the previous one, and each row is divided into
// buckets of equal width.
const (
	// HistogramRows is the number of rows in a [Distribution].
	HistogramRows = 32
	// HistogramColumns is the number of buckets in a row.
	HistogramColumns = 1 << columnBits

	columnBits   = 3
	firstRowBits = 6
	longest      = 1<<(firstRowBits+HistogramRows-1) - 1
)

// A Histogram records a distribution of latencies in 2 KiB of memory. From 64 ns to
// 137 s, its resolution is 12.5% or better. Longer durations are counted in the last
// bucket.
//
// A Histogram named x appears in "perf dump" as the average x and the percentiles
// x_p50, x_p99 and x_p999.
type Histogram struct {
	sum     Time
	buckets [HistogramRows][HistogramColumns]atomic.Uint64
}

// Observe records one duration. A negative duration counts as 0.
func (h *Histogram) Observe(d time.Duration) { h.ObserveN(d, 1) }

// ObserveN records d as if it had been observed n times. Use it when only one in n
// events is timed.
func (h *Histogram) ObserveN(d time.Duration, n uint64) {
	d = max(d, 0)
	ns := uint64(min(d, longest))
	row := bits.Len64(ns >> firstRowBits)
	h.sum.Add(d * time.Duration(n))
	h.buckets[row][ns>>widthBits(row)%HistogramColumns].Add(n)
}

// Load returns a copy of everything ever observed. [Registry.Reset] does not affect it.
func (h *Histogram) Load() *Distribution {
	d := new(Distribution)
	for row := range d.Buckets {
		for col := range d.Buckets[row] {
			d.Buckets[row][col] = h.buckets[row][col].Load()
		}
	}
	d.Sum = h.sum.Load()
	return d
}

func widthBits(row int) int { return firstRowBits - columnBits + max(row-1, 0) }

// BucketRange returns the half-open range [low, high) of the durations counted in
// [Distribution].Buckets[row][col].
func BucketRange(row, col int) (low, high time.Duration) {
	if row > 0 {
		col += HistogramColumns
	}
	width := time.Duration(1) << widthBits(row)
	return time.Duration(col) * width, time.Duration(col+1) * width
}

// A Distribution is a snapshot of a [Histogram].
type Distribution struct {
	Sum     time.Duration
	Buckets [HistogramRows][HistogramColumns]uint64 // see [BucketRange]
}

// Count returns the number of observations.
func (d *Distribution) Count() uint64 {
	var count uint64
	for row := range d.Buckets {
		for _, n := range d.Buckets[row] {
			count += n
		}
	}
	return count
}

// Quantile estimates the q-quantile, for q from 0 to 1, by interpolating within a
// bucket. For example, Quantile(0.99) is the 99th percentile. It returns 0 if d is
// empty.
func (d *Distribution) Quantile(q float64) time.Duration {
	rank := min(max(q, 0), 1) * float64(d.Count())
	var below uint64
	for row := range d.Buckets {
		for col, n := range d.Buckets[row] {
			if n > 0 && float64(below+n) >= rank {
				low, high := BucketRange(row, col)
				if low == 0 { // the first bucket holds zero durations, so do not interpolate
					return 0
				}
				return low + time.Duration(float64(high-low-1)*(rank-float64(below))/float64(n))
			}
			below += n
		}
	}
	return 0
}

// Since returns the observations made between earlier and d, which must be snapshots
// of the same Histogram.
func (d *Distribution) Since(earlier *Distribution) *Distribution {
	diff := &Distribution{Sum: d.Sum - earlier.Sum}
	for row := range d.Buckets {
		for col, n := range d.Buckets[row] {
			diff.Buckets[row][col] = n - min(n, earlier.Buckets[row][col])
		}
	}
	return diff
}

func (d *Distribution) add(other *Distribution) {
	d.Sum += other.Sum
	for row := range d.Buckets {
		for col, n := range other.Buckets[row] {
			d.Buckets[row][col] += n
		}
	}
}
