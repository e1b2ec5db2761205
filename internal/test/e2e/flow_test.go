//go:build linux

package e2e

import "testing"

// Requests and replies each overfill their queue, so acks must get past both.
func TestLargeLosslessCallsAtDepthFinish(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		r := bench(t, "run --json --mode call --lossless --size 1M --reply-size 4M --depth 64 --count 400", via.flags).succeeds(via)
		if r.Ops != 400 || r.Reconnects != 0 {
			t.Errorf("got %d replies and %d reconnects, want 400 and none", r.Ops, r.Reconnects)
		}
	})
}
