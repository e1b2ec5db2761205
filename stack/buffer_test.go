package stack_test

import (
	"testing"

	"github.com/asyncmsgr/msgr/stack"
)

type countingOwner struct{ recycled int }

func (o *countingOwner) Recycle() { o.recycled++ }

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func TestLastReleaseRecyclesOnce(t *testing.T) {
	var block stack.Block
	var owner countingOwner
	whole := block.Lend([]byte("abcdef"), &owner)
	part := whole.Retain().Slice(2, 4)
	if got := part.Bytes(); string(got) != "cd" || cap(got) != 2 || part.Owner() != &owner {
		t.Errorf("got %q with capacity %d and owner %p, want cd, 2 and %p", got, cap(got), part.Owner(), &owner)
	}
	if whole.Release(); owner.recycled != 0 {
		t.Errorf("recycled %d times with a reference left, want 0", owner.recycled)
	}
	if part.Release(); owner.recycled != 1 {
		t.Errorf("recycled %d times, want 1", owner.recycled)
	}
}

func TestStaleBufferPanics(t *testing.T) {
	for name, misuse := range map[string]func(stack.Buffer){
		"Release": stack.Buffer.Release,
		"Retain":  func(b stack.Buffer) { b.Retain() },
	} {
		for _, lentAgain := range []bool{false, true} {
			var block stack.Block
			var owner countingOwner
			stale := block.Lend(nil, &owner)
			stale.Release()
			if lentAgain {
				block.Lend(nil, &owner)
			}
			if did := panics(func() { misuse(stale) }); !did || owner.recycled != 1 {
				t.Errorf("stale %s, lent again %v: panicked %v and recycled %d times, want true and 1", name, lentAgain, did, owner.recycled)
			}
		}
	}
}

func TestLendingTwicePanics(t *testing.T) {
	var block stack.Block
	lend := func() { block.Lend(nil, new(countingOwner)) }
	if lend(); !panics(lend) {
		t.Error("a second Lend did not panic")
	}
}

func TestRetainCopiesOnlyBorrowedMemory(t *testing.T) {
	var pool stack.Pool
	for name, retain := range map[string]func(stack.Buffer) stack.Buffer{"Buffer": stack.Buffer.Retain, "Pool": pool.Retain} {
		mine := []byte("abc")
		kept := retain(stack.Borrow(mine))
		clear(mine)
		again := retain(kept)
		if string(kept.Bytes()) != "abc" || kept.Owner() == nil || &again.Bytes()[0] != &kept.Bytes()[0] {
			t.Errorf("%s.Retain: got %q, want one counted copy of abc", name, kept.Bytes())
		}
		stack.Buffers{kept, again}.Release()
		if !panics(kept.Release) {
			t.Errorf("%s.Retain: a third Release did not panic", name)
		}
	}
}

func TestBuffersAreOneString(t *testing.T) {
	bs := stack.Buffers{stack.Borrow([]byte("ab")), {}, stack.Borrow([]byte("c"))}
	bs.Release() // nothing to a borrowed Buffer
	if got := string(bs.AppendTo([]byte(">"))); got != ">abc" || bs.Len() != 3 {
		t.Errorf("got %q of length %d, want >abc and 3", got, bs.Len())
	}
}
