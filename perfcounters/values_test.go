package perfcounters

import (
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/rcrowley/go-metrics"

	"github.com/asyncmsgr/msgr/internal/test/cacheline"
)

type everyValue struct {
	counter   Counter
	gauge     Gauge
	high      HighWater
	low       LowWater
	time      Time
	average   Average
	histogram Histogram
}

func (v *everyValue) update(n int64) {
	v.counter.Inc()
	v.gauge.Add(2)
	v.high.Observe(n)
	v.low.Observe(n)
	v.time.Add(3)
	v.average.Observe(4)
	v.histogram.Observe(5)
}

func TestNoUpdateIsLost(t *testing.T) {
	const writers, each, all = 8, 5000, 8 * 5000
	var v everyValue
	var wg sync.WaitGroup
	for w := range int64(writers) {
		wg.Go(func() {
			for i := range int64(each) {
				v.update(1 + i*writers + w)
			}
		})
	}
	wg.Wait()
	count, sum := v.average.Load()
	d := v.histogram.Load()
	got := [...]int64{int64(v.counter.Load()), v.gauge.Load(), v.high.Load(), v.low.Load(), int64(v.time.Load()),
		int64(count), int64(sum), int64(d.Count()), int64(d.Sum)}
	if want := [...]int64{all, 2 * all, all, 1, 3 * all, all, 4 * all, all, 5 * all}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUpdatesDoNotAllocate(t *testing.T) {
	var v everyValue
	if n := testing.AllocsPerRun(100, func() { v.update(1) }); n != 0 {
		t.Errorf("got %v allocations, want 0", n)
	}
}

type paddedPaths struct {
	_        Pad
	sent     Counter
	_        Pad
	received Counter
	_        Pad
}

func TestPadSeparatesCacheLines(t *testing.T) {
	if err := cacheline.Check[paddedPaths]([]string{"sent"}, []string{"received"}); err != nil {
		t.Error(err)
	}
}

// BenchmarkTwoWriters has a sender and a receiver raise a counter each. It
// needs two free cores.
func BenchmarkTwoWriters(b *testing.B) {
	run := func(name string, sent, received *Counter) {
		b.Run(name, func(b *testing.B) {
			var wg sync.WaitGroup
			for _, c := range []*Counter{sent, received} {
				wg.Go(func() {
					for range b.N {
						c.Inc()
					}
				})
			}
			wg.Wait()
		})
	}
	padded, packed := new(paddedPaths), new([2]Counter)
	run("padded", &padded.sent, &padded.received)
	run("one_line", &packed[0], &packed[1])
}

func BenchmarkObserveLatency(b *testing.B) {
	b.Run("Histogram", func(b *testing.B) {
		var h Histogram
		for d := time.Duration(0); b.Loop(); d++ {
			h.Observe(d)
		}
	})
	b.Run("go-metrics_Timer", func(b *testing.B) {
		timer := metrics.NewTimer()
		defer timer.Stop()
		for d := time.Duration(0); b.Loop(); d++ {
			timer.Update(d)
		}
	})
}

func TestSumAddsUpEachKind(t *testing.T) {
	var parts [3]everyValue
	var whole everyValue
	for i := range parts {
		for _, v := range []*everyValue{&parts[i], &whole} {
			d := time.Millisecond << i
			v.counter.Add(uint64(d))
			v.gauge.Add(-int64(d))
			v.time.Add(d)
			v.average.Observe(d)
			v.histogram.Observe(d)
		}
	}
	values := func(v *everyValue) []Value { return []Value{&v.counter, &v.gauge, &v.time, &v.average, &v.histogram} }
	for i, want := range values(&whole) {
		total := Sum(values(&parts[0])[i], values(&parts[1])[i], values(&parts[2])[i])
		for range 2 { // reading changes no part
			if got := total.read(); !reflect.DeepEqual(got, want.read()) {
				t.Errorf("got %+v, want %+v", got, want.read())
			}
		}
	}
}
