package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

const maxRuns = 10_000

// A series runs every workload on every target, for several rounds. The runs are
// interleaved, so that changes in the machine's speed affect all of them equally.
type series struct {
	targets   []*target
	workloads []load.Workload
	rounds    int
	server    ownServer // for the targets that have no address
}

// run stops at the first failure, and returns the results up to and with it.
func (s series) run(ctx context.Context) (results []load.Result, err error) {
	if s.rounds < 1 || s.rounds > maxRuns/len(s.targets)/len(s.workloads) {
		return nil, fmt.Errorf("--rounds %d of %d workloads: use 1 or more, and at most %d runs in all", s.rounds, len(s.workloads), maxRuns)
	}
	for _, t := range s.targets {
		if err := t.check(s.workloads); err != nil {
			return nil, err
		}
	}
	for i, t := range s.targets {
		if t.addr != "" {
			continue
		}
		own := s.server
		if own.suffix = ".server"; i > 0 {
			own.suffix += fmt.Sprint(i + 1)
		}
		server, startErr := t.startServer(ctx, own)
		if startErr != nil {
			return nil, startErr
		}
		defer func() {
			if stopErr := server.Stop(); stopErr != nil {
				err = errors.Join(err, fmt.Errorf("the server: %w", stopErr))
			}
		}()
	}
	return s.measure(ctx)
}

func (s series) measure(ctx context.Context) (results []load.Result, err error) {
	const stepsPerRun = 100
	bar := newBar(stepsPerRun * s.rounds * len(s.targets) * len(s.workloads))
	defer bar.Clear() //nolint:errcheck // progress is only for show
	for range s.rounds {
		for _, t := range s.targets {
			for _, w := range s.workloads {
				bar.Describe(fmt.Sprintf("%-12s %5s x %-3d", t.transport(), load.FormatSize(w.Size), w.Depth))
				done := len(results) * stepsPerRun
				r, err := t.measure(ctx, w, func(part float64) { _ = bar.Set(done + int(part*(stepsPerRun-1))) })
				if err != nil {
					return results, err
				}
				slog.SetLogLoggerLevel(slog.LevelWarn) // each run has a new stack, which would announce its choices again
				if results = append(results, r); r.Err() != nil {
					return results, r.Err()
				}
			}
		}
	}
	return results, nil
}

// newBar returns a progress bar that shows only on a terminal.
func newBar(steps int) *progressbar.ProgressBar {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return progressbar.DefaultSilent(int64(steps))
	}
	return progressbar.NewOptions(steps, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(24))
}
