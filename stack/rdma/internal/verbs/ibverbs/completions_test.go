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
		if got := fixedCompletions(pinnable, 1); got != want {
			t.Errorf("fixedCompletions(%d) = %d, want %d", pinnable, got, want)
		}
	}
}

func TestFixedQueuesOfAllWorkersShareAnEighth(t *testing.T) {
	for _, pinnable := range []int64{8 << 20, 20 << 20, 64 << 20, 128 << 20, 1 << 30} {
		for _, workers := range []int{0, 1, 3, 8, 16} {
			each := int64(fixedCompletions(pinnable, workers)+1) * 64
			if all := each * int64(verbs.WorkersWithin(pinnable, workers)); all > pinnable/8 || each < verbs.PinnedPerWorker/8 {
				t.Errorf("with %d workers, each queue pins %d and all %d of %d bytes", workers, each, all, pinnable)
			}
		}
	}
}

func TestLabQueueThatCannotGrow(t *testing.T) {
	a, b := openLab(t)
	check(t, b.Device.(*device).fixSize(fixedCompletions(8<<20, 1)))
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
