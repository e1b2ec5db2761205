// Package percentile lists what every exporter publishes beside a histogram.
package percentile

// A Percentile is one published quantile.
type Percentile struct {
	Suffix   string // added to the histogram's name
	Quantile float64
}

// Published returns them in rising order.
func Published() []Percentile {
	return []Percentile{{"_p50", 0.5}, {"_p99", 0.99}, {"_p999", 0.999}}
}
