// Package testenv gives tests what they need from the machine.
//
// A test whose tool is missing is skipped, unless MSGR_TEST_STRICT is set:
// then it fails, so that CI cannot pass by leaving tests out.
package testenv

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"
)

// Missing skips or fails the test for lack of something.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("MSGR_TEST_STRICT") != "" {
		t.Fatalf("needs %s, and MSGR_TEST_STRICT is set", what)
	}
	t.Skipf("needs %s", what)
}

// Need requires programs on the PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, program)
		}
	}
}

// NeedRoot requires the superuser.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Lab returns the addresses of rxe0 and rxe1, and skips the test outside
// scripts/rdma-lab. That script fails by itself when it cannot start the lab.
func Lab(t testing.TB) (addr0, addr1 string) {
	t.Helper()
	addr0, addr1 = os.Getenv("RDMA_LAB_ADDR0"), os.Getenv("RDMA_LAB_ADDR1")
	if addr0 == "" {
		t.Skip("runs under scripts/rdma-lab")
	}
	return addr0, addr1
}

// Root returns the top folder of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Patience is how long a test waits for what must happen. It only bounds a
// failure, so it is long enough for an emulated machine under load.
const Patience = 60 * time.Second

// Eventually polls until cond holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for start := time.Now(); !cond(); {
		waited := time.Since(start)
		if waited > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
		// Some conditions start a process, so a long wait polls less often.
		time.Sleep(min(100*time.Microsecond+waited/4, 100*time.Millisecond))
	}
}

// RunAtOnce makes n the default of -parallel, for a package whose parallel
// tests mostly wait. Call it from TestMain.
func RunAtOnce(n int) {
	flag.Parse()
	keep := false // for a fuzzer, the flag is the number of busy processes
	flag.Visit(func(f *flag.Flag) { keep = keep || f.Name == "test.parallel" || f.Name == "test.fuzz" })
	if keep {
		return
	}
	if err := flag.Set("test.parallel", strconv.Itoa(max(n, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}
