// Package queue provides two queues for the data path: [Ring], a growable FIFO that
// reuses its slots, and [List], an intrusive linked list ordered by rank. Neither
// allocates for each item, and neither is safe for concurrent use.
package queue

import (
	"cmp"
	"slices"
)

// A List keeps items by rank, highest first, and in order of arrival within a
// rank. Any item can be removed. The zero List is empty.
type List[T any] struct {
	first, last *Node[T]
	tails       []*Node[T] // the last of each rank but the lowest, highest rank first
}

// A Node is an item's place in one List. The item embeds it.
type Node[T any] struct {
	prev, next *Node[T]
	item       *T // nil unless it is in a List
	rank       int
}

// Listed reports whether n is in a List.
func (n *Node[T]) Listed() bool { return n.item != nil }

// Next returns the item after n, or nil.
func (n *Node[T]) Next() *T { return n.next.itemOrNil() }

func (n *Node[T]) itemOrNil() *T {
	if n == nil {
		return nil
	}
	return n.item
}

// Empty reports whether l has no item.
func (l *List[T]) Empty() bool { return l.first == nil }

// First returns the oldest item of the highest rank, or nil.
func (l *List[T]) First() *T { return l.first.itemOrNil() }

// Last returns the newest item of the lowest rank, or nil.
func (l *List[T]) Last() *T { return l.last.itemOrNil() }

// Push adds item, whose Node is n.
func (l *List[T]) Push(n *Node[T], item *T, rank int) {
	prev := l.last
	switch {
	case prev == nil || rank == prev.rank:
	case rank < prev.rank:
		l.tails = append(l.tails, prev)
	default:
		prev = l.replaceTail(n, rank)
	}
	*n = Node[T]{prev: prev, next: l.first, item: item, rank: rank}
	if prev == nil {
		l.first = n
	} else {
		n.next, prev.next = prev.next, n
	}
	if n.next == nil {
		l.last = n
	} else {
		n.next.prev = n
	}
}

// replaceTail makes n the tail of a rank above the lowest, and returns the Node that it follows.
func (l *List[T]) replaceTail(n *Node[T], rank int) (prev *Node[T]) {
	i, found := l.findTail(rank)
	if found {
		prev, l.tails[i] = l.tails[i], n
		return prev
	}
	if l.tails = slices.Insert(l.tails, i, n); i > 0 {
		prev = l.tails[i-1]
	}
	return prev
}

func (l *List[T]) findTail(rank int) (int, bool) {
	return slices.BinarySearchFunc(l.tails, rank, func(n *Node[T], rank int) int { return cmp.Compare(rank, n.rank) })
}

// Remove takes n, which is in l, out of it.
func (l *List[T]) Remove(n *Node[T]) {
	if len(l.tails) > 0 && (n.next == nil || n.next.rank != n.rank) {
		l.removeTail(n)
	}
	if n.prev == nil {
		l.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.item = nil, nil, nil
}

func (l *List[T]) removeTail(n *Node[T]) {
	i, found := l.findTail(n.rank)
	switch alone := n.prev == nil || n.prev.rank != n.rank; {
	case found && alone:
		l.tails = slices.Delete(l.tails, i, i+1)
	case found:
		l.tails[i] = n.prev
	case alone: // the rank above is now the lowest
		l.tails = slices.Delete(l.tails, i-1, i)
	}
}
