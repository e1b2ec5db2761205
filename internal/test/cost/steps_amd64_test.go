//go:build linux && !race

package cost

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

var (
	steps = flag.Bool("steps", false, "run TestSteps, which needs a quiet machine: a busy one stops the spinning that it counts")
	tell  = flag.Bool("story", false, "have TestSteps list each step")
)

const (
	steppedVariable = "MSGR_TEST_STEPPED" // the address to dial

	// The child is warm after so many round trips, of which the last few were quick.
	// More would grow the windows, and their shrinking would be counted.
	warmUp, quickTrips, quickTrip = 40, 12, uint64(300 * time.Microsecond)
)

// One end of a 64 B ping-pong is stepped from one read to the next, which is half
// of a round trip. Each read finds its message, so no waiting is counted. The
// bounds leave a little room for the runtime, and should fall whenever the counts do.
func TestSteps(t *testing.T) {
	if !*steps {
		t.Skip("`make steps` runs it, with nothing beside it")
	}
	for name, tt := range map[string]struct {
		setup
		call bool
		most counts
	}{
		"shm_Send": {setup{shm: true}, false, counts{7800, 56, 12, 2}},
		"shm_Call": {setup{shm: true}, true, counts{8700, 54, 11, 3}},
		"tcp_Send": {setup{}, false, counts{6100, 30, 6, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			if addr := os.Getenv(steppedVariable); addr != "" {
				pingUntilKilled(t, tt.setup, addr, tt.call)
			}
			// The runtime may have been about to switch goroutines when the child stopped.
			var ran []instruction
			for tries := 1; ; tries++ {
				var err error
				if ran, err = shortestTurn(t, tt.setup); err == nil && count(ran).within(tt.most) {
					break
				}
				if t.Logf("%+v, want at most %+v; error: %v", count(ran), tt.most, err); tries == 6 {
					t.Error("half a round trip is too long; -story lists the steps")
					break
				}
			}
			got := count(ran)
			if t.Logf("%+v", got); *tell {
				t.Log("\n" + story(ran))
			}
			if min(got.atomics, got.locks, got.clockReads) == 0 {
				t.Errorf("the counts are %+v, so something is no longer recognised", got)
			}
		})
	}
}

// The child keeps these for the parent, which finds them at the same addresses.
var trips, lastTrip uint64

// pingUntilKilled is the child. Once warm, it names its thread and stops itself.
func pingUntilKilled(t *testing.T, s setup, addr string, call bool) {
	request := ping()
	quick, warm := 0, false
	next := func() {
		if trips++; warm {
			return
		}
		var now unix.Timespec
		check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
		if quick++; uint64(now.Nano())-lastTrip > quickTrip {
			quick = 0
		}
		lastTrip = uint64(now.Nano())
		if trips >= warmUp && quick >= quickTrips {
			warm = true
			fmt.Println(unix.Gettid())
			_, _, _ = unix.RawSyscall(unix.SYS_TGKILL, uintptr(os.Getpid()), uintptr(unix.Gettid()), uintptr(unix.SIGSTOP))
		}
	}
	m := s.start(t, nil, func(ctx context.Context, c *messenger.Conn, _ *messenger.Message) {
		next()
		check(c.Send(ctx, request))
	})
	conn := must(m.Dial(t.Context(), addr))
	for call {
		next()
		must(conn.Call(t.Context(), request)).Release()
	}
	next()
	check(conn.Send(t.Context(), request))
	select {}
}

// shortestTurn is the parent, and the other end. It takes the shortest of a few
// turns, since some also return credits or take a sample.
func shortestTurn(t *testing.T, s setup) ([]instruction, error) {
	s.polling = -1 // asleep every time, not only if the stepping is slow
	var answered atomic.Uint64
	reply := ping()
	server := s.start(t, nil, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if c.Reply(ctx, m.TID, reply) == nil {
			answered.Add(1)
		}
	})
	cmd := exec.Command(os.Args[0], "-steps", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=off", steppedVariable+"="+must(server.Listen(t.Context(), "127.0.0.1:0")).String())
	cmd.Stderr = os.Stderr
	pinger := must(child.Start(t.Context(), cmd))
	defer pinger.Stop() //nolint:errcheck // it is killed
	thread := must(strconv.Atoi(pinger.Greeting))
	testenv.Eventually(t, "the child's stop", func() bool { return stopped(cmd.Process.Pid) })

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stepped := seize(thread)
	defer func() {
		_ = cmd.Process.Kill()
		if thread != cmd.Process.Pid { // a traced thread ends only once its tracer has seen that
			_, _ = unix.Wait4(thread, nil, unix.WALL, nil)
		}
	}()
	defer time.AfterFunc(15*time.Second, func() { _ = cmd.Process.Kill() }).Stop() // it may wait for a thread that is stopped
	stepped.clock = stepped.peek(&lastTrip) + uint64(time.Microsecond)
	var turns [][]instruction
	for len(turns) < 7 { // the first is only part of one
		before := stepped.peek(&trips)
		ran := stepped.runTo("(*socket).ReadBuffers")
		sent := stepped.peek(&trips)
		if stepped.err != nil {
			return nil, stepped.err
		}
		for start := time.Now(); answered.Load() < sent; time.Sleep(time.Millisecond) {
			if time.Since(start) > 5*time.Second {
				return nil, errors.New("the request was left to another goroutine")
			}
		}
		if sent > before {
			turns = append(turns, ran)
		}
	}
	return slices.MinFunc(turns[1:], func(a, b []instruction) int {
		return cmp.Or(count(a).clockReads-count(b).clockReads, len(a)-len(b))
	}), nil
}

func check(err error) { must(0, err) }

func stopped(pid int) bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, pid, &info, unix.WSTOPPED|unix.WNOHANG, nil) == nil && info.Signo != 0
}
