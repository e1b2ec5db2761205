package verbs

import "math/bits"

// Scratch returns an empty slice with room for at least n items, for use on the data
// path. Its capacity is a power of two and at least 8, so with word-sized items it
// fills whole cache lines, and shares none with another worker's data.
func Scratch[T any](n int) []T { return make([]T, 0, 1<<bits.Len(uint(max(n, 8)-1))) }
