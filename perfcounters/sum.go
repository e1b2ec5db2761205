package perfcounters

// Sum returns a [Value] that publishes the total of several counters, gauges, times,
// averages or histograms, which must all be of the same [Kind]. Use it to shard a hot
// counter, so that goroutines on different cores do not write to the same cache line.
func Sum(first Value, rest ...Value) Value { return sum(append([]Value{first}, rest...)) }

type sum []Value

func (parts sum) read() Reading {
	total := parts[0].read()
	for _, part := range parts[1:] {
		r := part.read()
		total.Count, total.Level, total.Float, total.Sum = total.Count+r.Count, total.Level+r.Level, total.Float+r.Float, total.Sum+r.Sum
		if total.Distribution != nil && r.Distribution != nil {
			total.Distribution.add(r.Distribution)
		}
	}
	return total
}
