package queue

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRingKeepsOrderAsItGrowsAndWraps(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var q Ring[int]
	pushed, popped := 0, 0
	for range 10000 {
		if q.Len() == 0 || r.IntN(100) < 52 {
			*q.Push() = pushed
			pushed++
			continue
		}
		if got := *q.Pop(); got != popped || q.Len() != pushed-popped-1 {
			t.Fatalf("popped %d, leaving %d; want %d, leaving %d", got, q.Len(), popped, pushed-popped-1)
		}
		popped++
		q.Shrink()
	}
}

func TestListIsAStableSortByRank(t *testing.T) {
	type item struct{ node Node[item] }
	r := rand.New(rand.NewPCG(1, 0))
	var list List[item]
	var want []*item
	for step := range 20000 {
		if len(want) == 0 || r.IntN(20) >= len(want) {
			it := new(item)
			list.Push(&it.node, it, r.IntN(5))
			want = append(want, it)
			slices.SortStableFunc(want, func(a, b *item) int { return b.node.rank - a.node.rank })
		} else {
			i := r.IntN(len(want))
			list.Remove(&want[i].node)
			want = slices.Delete(want, i, i+1)
		}
		var got []*item
		for it := list.First(); it != nil; it = it.node.Next() {
			got = append(got, it)
		}
		if !slices.Equal(got, want) || len(want) > 0 && list.Last() != want[len(want)-1] {
			t.Fatalf("step %d: the order is %p, want %p", step, got, want)
		}
	}
}
