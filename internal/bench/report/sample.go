package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A Sample is one quantity, measured once in each of one or more rounds.
type Sample []float64

// Median returns the middle value, or the mean of the middle two.
func (s Sample) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return sorted[(len(s)-1)/2]/2 + sorted[len(s)/2]/2
}

// Spread returns half the range over the median, as "±4%", or "" where that says nothing.
func (s Sample) Spread() string {
	if len(s) < 2 || s.Median() == 0 {
		return ""
	}
	return fmt.Sprintf("±%.0f%%", 50*(slices.Max(s)-slices.Min(s))/s.Median())
}

// Number writes x with at least three digits, and no exponent.
func Number(x float64) string {
	if x == 0 || math.IsInf(x, 0) || math.IsNaN(x) {
		return fmt.Sprint(x)
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(x))))
	return strconv.FormatFloat(x, 'f', min(max(decimals, 0), 6), 64)
}
