package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/bench/chart"
	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// turnPatience is how far a turn may overrun before it counts as stuck.
const turnPatience = 2 * time.Minute

// A rig is what contenders run on.
type rig struct {
	*options
	dir        string // temporary
	self       string
	binary     string         // msgr-bench
	iterations map[string]int // what fills a turn, for tools that run by count
}

func newRig(ctx context.Context, o *options) (r *rig, err error) {
	r = &rig{options: o, binary: o.msgrBench, iterations: map[string]int{}}
	if r.self, err = os.Executable(); err != nil {
		return nil, err
	}
	if r.dir, err = os.MkdirTemp("", "msgr-bench"); err != nil {
		return nil, err
	}
	if r.binary == "" {
		r.binary = filepath.Join(r.dir, "msgr-bench")
		if err := build(ctx, r.binary); err != nil {
			r.close()
			return nil, err
		}
	}
	return r, nil
}

func (r *rig) close() { os.RemoveAll(r.dir) }

func sourceRoot(ctx context.Context) (string, error) {
	dir, err := output(exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/asyncmsgr/msgr"))
	if err != nil {
		return "", fmt.Errorf("find the source tree: %w; run this inside it", err)
	}
	return strings.TrimSpace(string(dir)), nil
}

func build(ctx context.Context, path string) (err error) {
	cmd := exec.CommandContext(ctx, "go", "build", "-o", path, "./cmd/msgr-bench")
	if cmd.Dir, err = sourceRoot(ctx); err == nil {
		_, err = output(cmd)
	}
	return err
}

// output returns what cmd prints. Its error has what cmd complained of.
func output(cmd *exec.Cmd) ([]byte, error) {
	var complaint bytes.Buffer
	cmd.Stderr, cmd.SysProcAttr = &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, bytes.TrimSpace(complaint.Bytes()))
	}
	return out, nil
}

// result runs a program that starts its own server and prints a load.Result.
func (r *rig) result(ctx context.Context, w workload, words ...string) (result load.Result, err error) {
	words = append(words, "--size", strconv.Itoa(w.size), "--depth", strconv.Itoa(w.depth), "--duration", r.duration.String())
	switch w.crowding {
	case oneCore:
		words = append([]string{"taskset", "--cpu-list", strconv.Itoa(firstCPU())}, words...)
	case besideHog:
		defer hog()()
	}
	out, err := output(exec.CommandContext(ctx, words[0], words[1:]...))
	if err == nil {
		err = json.Unmarshal(out, &result)
	}
	return result, err
}

func firstCPU() (cpu int) {
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) == nil {
		for !allowed.IsSet(cpu) {
			cpu++
		}
	}
	return cpu
}

// hog makes this process, which only waits during a turn, the CPU-bound neighbour.
func hog() (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for !stopped.Load() { // spinning is the point
		}
	})
	return func() {
		stopped.Store(true)
		wg.Wait()
	}
}

func (o *options) check() error {
	if o.rounds < 1 || o.duration <= 0 {
		return errors.New("--rounds and --duration must be above 0")
	}
	if o.plot != "" {
		return chart.CheckPath(o.plot)
	}
	return nil
}

// run measures a suite and reports it. A missed goal is a finding, and no error.
func (o *options) run(cmd *cobra.Command, s suite) error {
	if err := errors.Join(o.check(), s.narrow(o)); err != nil {
		return err
	}
	s.dropMissing()
	if len(s.trials) == 0 {
		return errors.New(strings.Join(append(s.notes, "the flags leave nothing to measure"), " "))
	}
	if s.prepare != nil {
		if err := s.prepare(cmd.Context()); err != nil {
			return err
		}
	}
	r, err := newRig(cmd.Context(), o)
	if err != nil {
		return err
	}
	defer r.close()
	got, err := r.takeTurns(cmd, &s)
	if len(s.trials) == 0 {
		return err
	}
	return errors.Join(err, o.present(cmd, s, got))
}

func (s *suite) dropMissing() {
	s.dropTrials(func(t trial) bool {
		if _, err := exec.LookPath(t.needs); t.needs == "" || err == nil {
			return false
		}
		if note := fmt.Sprintf("Not measured: %s, for lack of %s.", t.name, t.needs); !slices.Contains(s.notes, note) {
			s.notes = append(s.notes, note)
		}
		return true
	})
}

// takeTurns goes on after a trial fails, and drops it from s. An interrupt keeps the whole rounds.
func (r *rig) takeTurns(cmd *cobra.Command, s *suite) (map[trial][]load.Result, error) {
	got := map[trial][]load.Result{}
	var failures []error
	for round := range r.rounds {
		cmd.PrintErrf("round %d of %d: %d turns\n", round+1, r.rounds, len(s.trials))
		for _, t := range slices.Clone(s.trials) {
			result, err := r.turn(cmd.Context(), t)
			if interrupt := context.Cause(cmd.Context()); interrupt != nil {
				for t := range got {
					got[t] = got[t][:min(round, len(got[t]))]
				}
				s.dropTrials(func(t trial) bool { return len(got[t]) == 0 })
				return got, errors.Join(append(failures, interrupt)...)
			}
			if err != nil {
				failures = append(failures, fmt.Errorf("%s at %v: %w", t.name, t.workload, err))
				s.notes = append(s.notes, fmt.Sprintf("Failed: %s at %v.", t.name, t.workload))
				s.dropTrials(func(other trial) bool { return other == t })
				continue
			}
			got[t] = append(got[t], result)
		}
	}
	return got, errors.Join(failures...)
}

func (r *rig) turn(ctx context.Context, t trial) (load.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*r.duration+turnPatience)
	defer cancel()
	result, err := t.run(ctx, r, t.workload)
	if err == nil && result.OpsPerSec <= 0 {
		err = errors.New("nothing arrived; raise --duration")
	}
	return result, err
}
