package shm

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/verbstest"
)

func TestMain(m *testing.M) {
	if mode := os.Getenv(childVariable); mode != "" {
		os.Exit(childMain(mode))
	}
	goleak.VerifyTestMain(m)
}

func ports(t *testing.T) (a, b verbstest.Port) {
	checkNothingLeaks(t)
	p, err := New()
	check(t, err)
	return verbstest.Port{Provider: p}, verbstest.Port{Provider: p}
}

func TestContract(t *testing.T) { verbstest.Run(t, ports) }

func TestContractOnOneThread(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	verbstest.Run(t, ports)
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// open returns a device whose count of mappings must be back at 0 when the test ends.
func open(t testing.TB) *verbstest.Device {
	d := verbstest.Open(t, verbstest.Port{Provider: new(provider)})
	t.Cleanup(func() {
		if used := deviceOf(d).mappings.used.Load(); used != 0 {
			t.Errorf("%d mappings are still counted", used)
		}
	})
	return d
}

func deviceOf(d *verbstest.Device) *device { return d.Device.(*device) }

func pairOf(e *verbstest.End) *queuePair { return e.QueuePair.(*queuePair) }

// checkNothingLeaks compares descriptors and shared mappings now and after the test's other clean-ups.
func checkNothingLeaks(t *testing.T) {
	count := func() (descriptors, mappings int) {
		fds, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		maps, err := os.ReadFile("/proc/self/maps")
		check(t, err)
		return len(fds), strings.Count(string(maps), "memfd:")
	}
	descriptors, mappings := count()
	t.Cleanup(func() {
		// Sockets are closed aside, and on a busy machine Close may not wait for that.
		testenv.Eventually(t, "descriptors and shared mappings to be given back", func() bool {
			d, m := count()
			return d <= descriptors && m <= mappings
		})
	})
}
