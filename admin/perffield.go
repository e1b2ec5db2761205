package admin

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/percentile"
	"github.com/asyncmsgr/msgr/perfcounters"
)

// A field is one member of a section, in Ceph's shapes.
type field perfcounters.Sample

// flatFields shows a histogram as an average and percentiles, because collectd
// takes no numbers but those that the schema names.
func flatFields(s perfcounters.Sample) []field {
	if s.Kind != perfcounters.KindHistogram {
		return []field{field(s)}
	}
	fields := []field{field(s)}
	fields[0].Kind = perfcounters.KindAverage
	for _, p := range percentile.Published() {
		fields = append(fields, field{
			Desc: perfcounters.Desc{
				Name:        s.Name + p.Suffix,
				Description: fmt.Sprintf("%s (quantile %v)", s.Description, p.Quantile),
				Priority:    min(s.Priority, perfcounters.Useful), // it has no nick for a column
			},
			Reading: perfcounters.Reading{Kind: perfcounters.KindTime, Sum: s.Distribution.Quantile(p.Quantile)},
		})
	}
	return fields
}

func histogramFields(s perfcounters.Sample) []field {
	if s.Kind != perfcounters.KindHistogram {
		return nil
	}
	return []field{field(s)}
}

func (f field) value() any {
	switch f.Kind {
	case perfcounters.KindCounter:
		return f.Count
	case perfcounters.KindGauge:
		return f.Level
	case perfcounters.KindFloat:
		return f.Float
	case perfcounters.KindTime:
		return seconds(f.Sum)
	case perfcounters.KindAverage:
		var mean time.Duration
		if f.Count > 0 {
			mean = f.Sum / time.Duration(f.Count)
		}
		return object{{"avgcount", f.Count}, {"sum", seconds(f.Sum)}, {"avgtime", seconds(mean)}}
	default:
		return histogramOf(f.Distribution)
	}
}

// seconds has nine decimals, with no rounding through a float.
func seconds(d time.Duration) json.Number {
	sign := ""
	if d < 0 {
		sign = "-"
	}
	return json.Number(fmt.Sprintf("%s%d.%09d", sign, int64(d.Abs()/time.Second), int64(d.Abs()%time.Second)))
}

// The bits of a schema's type.
const (
	typeReal = 1 << iota
	typeInteger
	typeAverage
	typeCounter
	typeHistogram
)

type fieldSchema struct {
	Type        int                   `json:"type"`
	MetricType  string                `json:"metric_type"`
	ValueType   string                `json:"value_type"`
	Description string                `json:"description"`
	Nick        string                `json:"nick"`
	Priority    perfcounters.Priority `json:"priority"`
	Units       string                `json:"units"`
}

func (f field) schema() any {
	s := fieldSchema{MetricType: "gauge", Description: f.Description, Nick: f.Nick, Priority: f.Priority, Units: "none"}
	switch f.Kind {
	case perfcounters.KindCounter:
		s.Type, s.ValueType = typeInteger|typeCounter, "integer"
	case perfcounters.KindGauge:
		s.Type, s.ValueType = typeInteger, "integer"
	case perfcounters.KindFloat, perfcounters.KindTime:
		s.Type, s.ValueType = typeReal, "real"
	case perfcounters.KindAverage:
		s.Type, s.ValueType = typeReal|typeAverage, "real-integer-pair"
	case perfcounters.KindHistogram:
		s.Type, s.ValueType = typeInteger|typeCounter|typeHistogram, "integer-2d-histogram"
	}
	if s.Type&typeCounter != 0 {
		s.MetricType = "counter"
	}
	if f.Unit == perfcounters.Bytes {
		s.Units = "bytes"
	}
	return s
}

type histogram struct {
	Axes   [2]axis                                 `json:"axes"`
	Values [][perfcounters.HistogramColumns]uint64 `json:"values"`
}

type axis struct {
	Name      string   `json:"name"`
	Min       int64    `json:"min"`
	QuantSize int64    `json:"quant_size"`
	Buckets   int      `json:"buckets"`
	ScaleType string   `json:"scale_type"`
	Ranges    []object `json:"ranges"`
}

// histogramOf fits a Distribution to Ceph's two axes: the first doubles, and
// the second cuts each of its ranges into equal parts. An axis begins with a
// bucket for what lies below its minimum, which on the first stays empty.
func histogramOf(d *perfcounters.Distribution) histogram {
	var rowStarts, columnStarts []int64
	for row := range perfcounters.HistogramRows {
		low, _ := perfcounters.BucketRange(row, 0)
		rowStarts = append(rowStarts, low.Nanoseconds())
	}
	for column := int64(1); column < perfcounters.HistogramColumns; column++ {
		columnStarts = append(columnStarts, column)
	}
	return histogram{
		Axes:   [2]axis{axisOf("Latency (nsec)", "log2", rowStarts), axisOf("Eighth of the latency range", "linear", columnStarts)},
		Values: append(make([][perfcounters.HistogramColumns]uint64, 1), d.Buckets[:]...),
	}
}

func axisOf(name, scale string, starts []int64) axis {
	ranges := []object{{{"max", starts[0] - 1}}}
	for i, start := range starts {
		r := object{{"min", start}}
		if i+1 < len(starts) {
			r.add("max", starts[i+1]-1)
		}
		ranges = append(ranges, r)
	}
	return axis{name, starts[0], starts[1] - starts[0], len(ranges), scale, ranges}
}
