//go:build linux && !race

package cost

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

const tracedVariable = "MSGR_TEST_TRACED"

// Both ends run in one traced process on one core, where nothing spins, so
// the counts follow from the code and not from timing.
func TestSystemCallsOnTCP(t *testing.T) {
	const messages = 1280
	for name, tt := range map[string]struct {
		setup
		depth         int
		writes, reads float64 // for each request and its reply
	}{
		"a write each way, and a read that finds nothing":   {setup{}, 1, 2, 4},
		"an ack rides on the reply, and has one write back": {setup{lossless: true}, 1, 3, 6},
		"a burst shares its writes":                         {setup{}, 64, 0.5, 0.5},
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(tracedVariable) != "" {
				r, m := newRig(t, tt.setup), &messenger.Message{Front: make([]byte, 64)}
				for range messages / tt.depth {
					r.exchange(m, tt.depth)
				}
				return
			}
			const handshake = 50
			calls := trace(t)
			if got, most := strings.Count(calls, " sendto(")+strings.Count(calls, " sendmsg("), int(tt.writes*messages)+handshake; got > most || got == 0 {
				t.Errorf("%d writes for %d round trips, want 1 to %d", got, messages, most)
			}
			if got, most := strings.Count(calls, " recvfrom("), int(tt.reads*messages)+handshake; got > most || got == 0 {
				t.Errorf("%d reads for %d round trips, want 1 to %d", got, messages, most)
			}
		})
	}
}

// trace runs t again in a process of its own, and returns its socket calls.
func trace(t *testing.T) string {
	testenv.Need(t, "strace")
	log := filepath.Join(t.TempDir(), "calls")
	cmd := exec.Command("strace", "-f", "--seccomp-bpf", "-s", "0", "-e", "trace=sendto,sendmsg,recvfrom", "-o", log,
		os.Args[0], "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), tracedVariable+"=1", "GOMAXPROCS=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(must(os.ReadFile(log)))
}
