package load

import (
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const longestLatency = time.Hour

// Latencies is a histogram of round trips, good to three digits.
// It is safe for concurrent use.
type Latencies struct {
	mu        sync.Mutex
	histogram *hdrhistogram.Histogram
}

// NewLatencies returns an empty histogram.
func NewLatencies() *Latencies {
	return &Latencies{histogram: hdrhistogram.New(1, int64(longestLatency), 3)}
}

// Micros returns a percentile, from 0 to 100, in microseconds.
func (l *Latencies) Micros(percentile float64) float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return float64(l.histogram.ValueAtPercentile(percentile)) / 1e3
}

// A Recorder gathers one connection's samples, so that many connections can
// share a histogram of 270 KB and seldom meet at its lock.
type Recorder struct {
	To      *Latencies // nil discards
	n       int
	samples [32]time.Duration
}

// Record notes one round trip.
func (r *Recorder) Record(d time.Duration) {
	r.samples[r.n] = d
	if r.n++; r.n == len(r.samples) {
		r.Flush()
	}
}

// Flush moves the samples to the histogram.
func (r *Recorder) Flush() {
	samples := r.samples[:r.n]
	r.n = 0
	if r.To == nil {
		return
	}
	r.To.mu.Lock()
	defer r.To.mu.Unlock()
	for _, d := range samples {
		_ = r.To.histogram.RecordValue(int64(max(0, min(d, longestLatency)))) // in range
	}
}
