//go:build linux

package e2e

import (
	"fmt"
	"testing"
)

// wantSurvival makes a lossless run in which sockets break.
func wantSurvival(t *testing.T, via transport, count int, flags string) {
	t.Helper()
	r := bench(t, "run --json --lossless --verify --count", fmt.Sprint(count), via.flags, flags).succeeds(via)
	if r.Ops != count || r.Reconnects == 0 {
		t.Errorf("got %d messages and %d reconnects, want %d and some", r.Ops, r.Reconnects, count)
	}
	t.Logf("%d messages, %d reconnects, %.1f s", r.Ops, r.Reconnects, r.Seconds)
}

func TestManyMessagesSurviveSocketFailures(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		count := 100_000
		if *long {
			count = 1_000_000
		}
		wantSurvival(t, via, count, "--depth 64 --set ms_inject_socket_failures=200")
	})
}

func TestEveryShapeSurvivesEveryFault(t *testing.T) {
	const (
		failures   = " --set ms_inject_socket_failures=200"
		corruption = " --set ms_inject_data_corruption=100"
		delays     = " --set ms_inject_delay_probability=0.02 --set ms_inject_delay_max=0.002"
	)
	onEachStack(t, func(t *testing.T, via transport) {
		for name, tt := range map[string]struct {
			count int
			flags string
		}{
			"one at a time":    {2000, failures},
			"corruption alone": {4000, "--size 4K --depth 4" + corruption},
			"calls":            {5000, "--mode call --depth 4 --conns 2" + failures + corruption + delays},
			"a stream":         {5000, "--mode stream --size 32K --set ms_send_queue_bytes=256K" + failures + corruption + delays},
			"large messages":   {1000, "--size 200K --reply-size 100K --depth 2" + failures + corruption + delays},
		} {
			t.Run(name, func(t *testing.T) { wantSurvival(t, via, tt.count, tt.flags) })
		}
	})
}

// The same faults without --lossless show that a run can fail.
func TestLossyRunFailsWhenItsSocketBreaks(t *testing.T) {
	onEachStack(t, func(t *testing.T, via transport) {
		server := serve(t, via.flags)
		client := here.endless(server, "--depth 8", via.flags)
		here.start(t, "msgrctl", "daemon", server.socket, "config set ms_inject_socket_failures 1").exits(0)
		if r := client.exits(1).result(); r.Errors != 1 || r.Lost == 0 || r.Reconnects != 0 || r.Duplicated+r.Corrupt != 0 {
			t.Errorf("got %+v, want an error and lost messages", r)
		}
	})
}
