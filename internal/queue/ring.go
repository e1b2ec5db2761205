package queue

// A Ring is first in, first out. It reuses its slots, so an item's own
// slices keep their capacity for the next. The zero Ring is empty.
type Ring[T any] struct {
	slots       []T // a power of two long
	head, count int
}

// Len returns the number of items.
func (q *Ring[T]) Len() int { return q.count }

// At returns the item i places after the oldest. It is good until the next Push.
func (q *Ring[T]) At(i int) *T { return &q.slots[(q.head+i)&(len(q.slots)-1)] }

// Push adds a slot, as its last user left it, for the caller to fill.
func (q *Ring[T]) Push() *T {
	if q.count == len(q.slots) {
		const fewest = 8 // fill whole cache lines, so that two workers' Rings share none
		slots := make([]T, max(fewest, 2*q.count))
		n := copy(slots, q.slots[q.head:])
		copy(slots[n:], q.slots[:q.head])
		q.slots, q.head = slots, 0
	}
	q.count++
	return q.At(q.count - 1)
}

// Pop removes the oldest item. It is good until the next Push.
func (q *Ring[T]) Pop() *T {
	oldest := q.At(0)
	q.head, q.count = (q.head+1)&(len(q.slots)-1), q.count-1
	return oldest
}

// Shrink frees the slots of an empty Ring.
func (q *Ring[T]) Shrink() {
	if q.count == 0 {
		*q = Ring[T]{}
	}
}
