package window

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// Sends, arrivals, reads and grants happen in any order. The path has two
// priorities, and a message of the higher passes those of the lower.
func TestAStreamKeepsItsOrderAndItsBoundAndNeverSticks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(40) {
			playStream(t, seed)
		}
	})
}

func playStream(t *testing.T, seed uint64) {
	const messages, largestMessage = 300, 3 << 20
	r := rand.New(rand.NewPCG(seed, 0))
	var (
		credit            Credit
		queue             Queue
		path              [2][]Item // by priority, the higher first
		grants            []Grant
		sent, read, holds int
	)
	credit.Init()
	queue.Init()
	for steps := 0; read < messages; steps++ {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		switch r.IntN(4) {
		case 0:
			if size := r.IntN([]int{1, 1000, 100 << 10, largestMessage}[r.IntN(4)]); sent < messages && credit.Wait(ctx) == nil {
				item, lane := Item{Size: size, Low: credit.Spend(size, size >= payload.Large)}, 0
				if item.Oversize = sent; item.Low { // the field serves as its number
					lane = 1
				}
				path[lane], sent = append(path[lane], item), sent+1
			}
		case 1:
			for lane, waiting := range path {
				if len(waiting) > 0 {
					if err := queue.Push(waiting[0]); err != nil {
						t.Fatalf("seed %d: %v", seed, err)
					}
					path[lane], holds = waiting[1:], holds+waiting[0].Size
					break
				}
			}
		case 2:
			if item, grant, err := queue.Pop(ctx, true); err == nil {
				if item.Oversize != read {
					t.Fatalf("seed %d: read message %d, want %d", seed, item.Oversize, read)
				}
				grants, read, holds = append(grants, grant), read+1, holds-item.Size
			}
		case 3:
			if len(grants) > 0 {
				credit.Raise(grants[0])
				grants = grants[1:]
			}
		}
		if cancel(); holds > Largest+largestMessage || steps > 100*messages {
			t.Fatalf("seed %d: after %d steps, %d messages are read and %d bytes wait", seed, steps, read, holds)
		}
	}
}

func TestAStreamOfRoundTripsIsAtHighPriorityButForItsLargeMessages(t *testing.T) {
	var credit Credit
	var queue Queue
	credit.Init()
	queue.Init()
	for i := range 100_000 {
		size, large := 100, i%20_000 == 0
		if large {
			size = payload.Large
		}
		low := credit.Spend(size, large)
		if err := queue.Push(Item{Size: size, Low: low}); err != nil || low != large {
			t.Fatalf("message %d of %d bytes: got low %t and %v", i, size, low, err)
		}
		_, grant, _ := queue.Pop(t.Context(), true)
		credit.Raise(grant)
	}
}
