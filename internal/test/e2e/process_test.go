//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
)

var (
	programDir string
	buildOnce  = sync.OnceValue(build)
)

var long = flag.Bool("long", false, "run the long form of the tests that have one, as make long does")

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8) // most tests wait for a stall or a timer
	var err error
	if programDir, err = os.MkdirTemp("", "msgr-e2e"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(programDir)
	m.Run()
}

func build() error {
	cmd := exec.Command("go", "build", "-ldflags=-w", "-o", programDir, "./cmd/msgr-bench", "./cmd/msgrctl")
	cmd.Dir = testenv.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, out)
	}
	// `go test` reuses a result until a file that the test itself looked at has changed.
	return filepath.WalkDir(testenv.Root(), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			_, err = os.Stat(path)
		}
		return err
	})
}

func program(t *testing.T, name string) string {
	t.Helper()
	testenv.Need(t, "go")
	check(t, buildOnce())
	return filepath.Join(programDir, name)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

// An output can be read while its process writes it.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// A process is killed when its test ends.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{} // closed when it, and all that share its output, have ended
}

func start(t *testing.T, argv ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 4*testenv.Patience)
	p := &process{t: t, cmd: exec.CommandContext(ctx, argv[0], argv[1:]...), ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.cmd.WaitDelay = 2 * testenv.Patience
	t.Cleanup(cancel)
	check(t, p.cmd.Start())
	var err error
	go func() {
		defer close(p.ended)
		err = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		<-p.ended
		if errors.Is(err, exec.ErrWaitDelay) {
			t.Errorf("%q left a process behind", argv)
		}
		if text := p.stderr.String(); strings.Contains(text, "\ngoroutine ") {
			t.Errorf("%q crashed:\n%s", argv, text)
		} else if t.Failed() {
			t.Logf("%q: %v\n%.2000s\n%.4000s", argv, err, &p.stdout, text)
		}
	})
	return p
}

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(s))
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// until waits for something that p must bring about before it ends.
func (p *process) until(what string, cond func() bool) {
	p.t.Helper()
	testenv.Eventually(p.t, what, func() bool {
		wasRunning, holds := p.running(), cond()
		if !holds && !wasRunning {
			p.t.Fatalf("%q ended before %s", p.cmd.Args, what)
		}
		return holds
	})
}

// exits waits for p to end with the given status.
func (p *process) exits(want int) *process {
	p.t.Helper()
	<-p.ended
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		p.t.Fatalf("%q ended with status %d, want %d", p.cmd.Args, got, want)
	}
	return p
}
