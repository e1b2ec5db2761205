package rails_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seeds     = flag.Uint64("seeds", 40, "how many seeds the simulation runs")
)

// TestSimulation cuts, stalls and slows rails at random, under traffic both ways.
// One rail at a time is spared, so no byte may be lost, repeated or long delayed.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			count := 2 + random.IntN(3)
			inFabric(t, count, func(t *testing.T, f *fabric) { simulate(t, f, random, count) })
		})
	}
}

func randomTraffic(seed uint64) func() (int, time.Duration) {
	random := rand.New(rand.NewPCG(seed, 1))
	largest, burst := 1, 0
	return func() (int, time.Duration) {
		if burst--; burst > 0 {
			return 1 + random.IntN(largest), 0
		}
		largest = 1 << random.IntN(20)
		burst = 1 + random.IntN(min(40, period/largest))
		return 1, time.Duration(random.IntN(300)) * time.Millisecond
	}
}

func simulate(t *testing.T, f *fabric, random *rand.Rand, count int) {
	near, far := f.connect()
	there, back := startFlow(near, far, randomTraffic(random.Uint64())), startFlow(far, near, randomTraffic(random.Uint64()))
	for range 3 {
		spared := random.IntN(count)
		for range 6 {
			switch rail := (spared + 1 + random.IntN(count-1)) % count; random.IntN(5) {
			case 0:
				f.cut(rail)
			case 1:
				f.network.CutAfter(nearIP(rail), farIP(rail), random.Int64N(100<<10))
			case 2:
				f.stall(rail)
			case 3:
				f.resume(rail)
			case 4:
				f.delay(rail, time.Duration(1+random.IntN(100))*time.Millisecond)
			}
			time.Sleep(time.Duration(random.IntN(1<<random.IntN(12))) * time.Millisecond)
		}
		for rail := range count {
			f.network.CutAfter(nearIP(rail), farIP(rail), -1)
			f.delay(rail, time.Millisecond)
			f.resume(rail)
		}
		time.Sleep(2 * time.Second)
		for rail := range count {
			if got := railOf(near, rail); got.State == "down" {
				t.Fatalf("got %+v after the repair", got)
			}
		}
	}
	there.stop(t, failover)
	back.stop(t, failover)
}
