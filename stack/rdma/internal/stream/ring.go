package stream

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// A ring is a queue of fixed capacity. Its users' own limits keep it from overflowing.
type ring[T any] struct {
	items      []T
	head, tail uint32 // how many were ever popped and pushed
}

func newRing[T any](capacity int) ring[T] {
	items := verbs.Scratch[T](capacity)
	return ring[T]{items: items[:cap(items)]}
}

func (r *ring[T]) len() int { return int(r.tail - r.head) }

// at returns the i'th oldest item.
func (r *ring[T]) at(i int) *T { return &r.items[(int(r.head)+i)&(len(r.items)-1)] }

func (r *ring[T]) push(item T) {
	*r.slot() = item
	r.commit()
}

// slot returns where the next item goes. It is zero, and commit pushes it.
func (r *ring[T]) slot() *T { return &r.items[int(r.tail)&(len(r.items)-1)] }

func (r *ring[T]) commit() { r.tail++ }

func (r *ring[T]) pop() T {
	item := *r.at(0)
	r.drop()
	return item
}

// drop removes the oldest item.
func (r *ring[T]) drop() {
	var zero T
	*r.at(0) = zero
	r.head++
}
