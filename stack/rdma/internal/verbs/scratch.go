package verbs

import "math/bits"

// Scratch returns an empty slice for the way of a message, with room for n items
// or more. Its capacity is a power of two from 8 up, so with items of whole words
// it fills whole cache lines, and shares none with another worker's.
func Scratch[T any](n int) []T { return make([]T, 0, 1<<bits.Len(uint(max(n, 8)-1))) }
