package inbox

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCallsFindExactlyTheOpenOnes(t *testing.T) {
	const base = 1 << 63
	var table Calls
	var open []*Call
	var last uint64
	random := rand.New(rand.NewPCG(1, 1))
	for step := range 20_000 {
		if growing := step/2000%2 == 0; len(open) == 0 || growing == (random.IntN(3) > 0) {
			call := new(Call)
			if table.Open(call, base); call.TID <= last {
				t.Fatalf("got the TID %#x after %#x", call.TID, last)
			}
			open, last = append(open, call), call.TID
		} else {
			i := random.IntN(len(open))
			if tid := open[i].TID; table.Take(tid+1<<32) != nil || table.Take(tid) != open[i] || table.Take(tid) != nil {
				t.Fatalf("the TID %#x did not give its own Call, once", tid)
			}
			open = slices.Delete(open, i, i+1)
		}
		if table.Shrink(); table.Len() != len(open) || step%100 == 0 && len(slices.Collect(table.All())) != len(open) {
			t.Fatalf("got %d Calls, want %d", table.Len(), len(open))
		}
	}
}
