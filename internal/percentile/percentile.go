// Package percentile lists the percentiles that are published for every histogram, so
// that the admin socket and go-metrics use the same ones under the same names.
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
