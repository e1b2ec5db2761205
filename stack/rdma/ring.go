package rdma

import "math/bits"

// A ring is a queue of fixed capacity. Its users' own limits keep it from overflowing.
type ring[T any] struct {
	items      []T
	head, tail uint32 // how many were ever popped and pushed
}

func newRing[T any](capacity int) ring[T] {
	return ring[T]{items: make([]T, 1<<bits.Len(uint(capacity-1)))}
}

func (r *ring[T]) len() int { return int(r.tail - r.head) }

// at returns the i'th oldest item.
func (r *ring[T]) at(i int) *T { return &r.items[(int(r.head)+i)&(len(r.items)-1)] }

func (r *ring[T]) push(item T) {
	*r.at(r.len()) = item
	r.tail++
}

func (r *ring[T]) pop() T {
	var zero T
	slot := r.at(0)
	item := *slot
	*slot = zero
	r.head++
	return item
}
