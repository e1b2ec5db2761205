//go:build linux

package soak

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var (
	length = flag.Duration("soak", 0, "how long TestSoak runs; it is skipped if 0")
	seed   = flag.Uint64("seed", 0, "the seed of the calls and faults; a random one if 0")
)

// The run has this many parts, with a rest after each. The first is the warm-up.
const parts = 4

var survivors = []string{loadName, lasting(front), lasting(middle), lasting(back)}

func TestSoak(t *testing.T) {
	if *length == 0 {
		t.Skip("runs under make soak")
	}
	testenv.NeedRoot(t)
	testenv.Need(t, "ip", "nft")
	if *seed == 0 {
		*seed = uint64(rand.Uint32()) + 1
	}
	t.Logf("seed %d, for %v", *seed, *length)

	c, began := startChain(t), time.Now()
	var deck []int // shuffled, so that even a short run meets every fault
	injected, first := map[string]int{}, map[string]usage{}
	for part := 1; part <= parts; part++ {
		c.must(c.ask(loadName, "load on", nil))
		c.awaitRecovery()
		for time.Since(began) < *length*time.Duration(part)/parts {
			if len(deck) == 0 {
				deck = c.random.Perm(len(faults))
			}
			f := faults[deck[0]]
			deck = deck[1:]
			c.logf("%s", f.name)
			f.inject(c)
			c.awaitRecovery()
			injected[f.name]++
			c.pauseBetween(0, 2*time.Second)
		}
		c.rest()
		for _, name := range survivors {
			u := c.usage(name)
			if c.logf("rest %d: %-8s %v", part, name, u); part == 1 {
				first[name] = u
			}
		}
	}
	for _, name := range survivors {
		c.judgeUsage(name, first[name])
	}
	c.finish()
	t.Logf("faults in %v: %v", time.Since(began).Round(time.Second), injected)
	judgeTally(t, c.ledger.tally)
}

// rest stops the load, so that usage is measured with no call open.
func (c *chain) rest() {
	c.must(c.ask(loadName, "load off", nil))
	c.awaitIdle()
	c.pause(3 * time.Second) // for idle goroutines to leave
}

// judgeUsage gives a process time to let go of what it no longer needs. A leak stays.
func (c *chain) judgeUsage(name string, first usage) {
	var last usage
	if err := c.retry(func() error { last = c.usage(name); return last.grownFrom(first) }); err != nil {
		c.t.Errorf("%s: %v", name, err)
	}
	c.t.Logf("%-8s first: %v", name, first)
	c.t.Logf("%-8s last:  %v", name, last)
}

func judgeTally(t *testing.T, sum tally) {
	t.Logf("calls that succeeded: %v", sum.succeeded)
	t.Logf("calls that failed as they may: %v", sum.failed)
	t.Logf("wrong outcomes: %d; the longest that a call outlived its context: %v", sum.wrong, sum.overdue)
	for _, k := range kinds {
		if sum.succeeded[k] == 0 {
			t.Errorf("no %s call succeeded", k)
		}
	}
	for _, code := range []codes.Code{codes.Canceled, codes.DeadlineExceeded, codes.FailedPrecondition} {
		if sum.failed[code] == 0 {
			t.Errorf("no call ended with %v, though scripts ask for it", code)
		}
	}
}
