//go:build linux && cgo

package ibverbs

import (
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func TestFixedQueueFitsTheMemlockLimit(t *testing.T) {
	for pinnable, want := range map[int64]int{0: 1<<18 - 1, 64 << 30: 1<<18 - 1, 12 << 20: 1<<14 - 1, 8 << 20: 1<<14 - 1, 1: firstCompletions} {
		if got := fixedCompletions(pinnable); got != want {
			t.Errorf("fixedCompletions(%d) = %d, want %d", pinnable, got, want)
		}
	}
}

func TestLabQueueThatCannotGrow(t *testing.T) {
	a, b := openLab(t)
	check(t, b.Device.(*device).fixSize(fixedCompletions(8<<20)))
	b.NewEnd(5000, 64) // more than the first queue held
	_, err := b.NewQueuePair(verbs.QueuePairConfig{Path: b.Path, SendDepth: 5000, RecvDepth: 5000})
	if err == nil || !strings.Contains(err.Error(), "it has 16383") {
		t.Errorf("got %v, want a refusal with the size", err)
	}
	from, to := verbstest.Pair(a, b, 4, 64)
	to.Receive(7, 1, 1)
	from.Post(verbs.Request{})
	b.Expect(7, verbs.Success)
}
