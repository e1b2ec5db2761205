package rdma

import (
	"flag"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
)

// seenToMove holds the name of each counter that a test has read at other than its first value.
var seenToMove sync.Map

func (st *Stack) counterNames() (names []string) {
	for _, d := range append(st.dispatcherSection(new(meter.Counters)).Counters, st.workerSection(new(meter.Counters)).Counters...) {
		names = append(names, d.Name)
	}
	return names
}

// withEveryCounterMoved fails a run of all tests in which some counter was never seen to move.
type withEveryCounterMoved struct{ *testing.M }

func (m withEveryCounterMoved) Run() int {
	status := m.M.Run()
	for _, filter := range []string{"test.run", "test.skip", "test.list", "test.fuzz"} {
		if flag.Lookup(filter).Value.String() != "" {
			return status
		}
	}
	if status != 0 || runtime.GOOS != "linux" {
		return status
	}
	for _, name := range new(Stack).counterNames() {
		if _, ok := seenToMove.Load(name); !ok {
			fmt.Println("FAIL: no test sees the counter", name, "move")
			status = 1
		}
	}
	return status
}
