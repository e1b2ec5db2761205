package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// A contender is one transport under test.
type contender struct {
	name  string // for flags
	title string // for readers
	ours  bool
	needs string // a program that may be missing
	run   func(context.Context, *rig, workload) (load.Result, error)
}

// A workload is the traffic of one trial, and what the machine does meanwhile.
type workload struct {
	size, depth int
	conns, idle int
	lossless    bool
	crowding    crowding
	bulk        bulk
}

// A bulk is where the large payloads are, in a workload that has a small Call beside them.
type bulk string

const (
	inRequests bulk = "in the requests"
	inReplies  bulk = "in the replies"
)

// A crowding is a way in which cores are short.
type crowding string

const (
	oneCore   crowding = "one core"
	besideHog crowding = "beside a CPU-bound process"
)

func shape(size, depth int) workload { return workload{size: size, depth: depth, conns: 1} }

var standardWorkloads = []workload{shape(64, 1), shape(64, 64), shape(4<<10, 64), shape(1<<20, 8)}

func (w workload) name() string { return fmt.Sprintf("%sx%d", load.FormatSize(w.size), w.depth) }

func (w workload) String() string {
	s := w.name()
	if w.conns > 1 {
		s += fmt.Sprintf(", %d conns", w.conns)
	}
	if w.idle > 0 {
		s += fmt.Sprintf(", %d idle", w.idle)
	}
	if w.lossless {
		s += ", lossless"
	}
	if w.crowding != "" {
		s += ", " + string(w.crowding)
	}
	if w.bulk != "" {
		s += ", " + string(w.bulk)
	}
	return s
}

// metric is the figure that matters most in w.
func (w workload) metric() report.Metric {
	switch {
	case w.size >= 64<<10:
		return report.Throughput
	case w.depth == 1 && w.conns == 1:
		return report.P50
	}
	return report.Rate
}

// A trial is one contender under one workload.
type trial struct {
	*contender
	workload workload
}

// A figure is one metric of a trial.
type figure struct {
	trial
	metric report.Metric
}

// A ratio sets one figure against another of the same round.
type ratio struct {
	goal         string // its name, shared by a row of them
	ours, theirs figure
	bound        float64 // at most or at least, as the metric has it; 0 for none
}

func newRatio(goal string, ours, theirs trial, m report.Metric, bound float64) ratio {
	return ratio{goal, figure{ours, m}, figure{theirs, m}, bound}
}

func (r ratio) met(value float64) bool {
	if r.ours.metric.LowerIsBetter {
		return value <= r.bound
	}
	return value >= r.bound
}

// A suite is trials in the order of their turns, and the ratios among them.
type suite struct {
	trials []trial
	ratios []ratio
	notes  []string

	// prepare, if set, runs before the first turn, once the flags have proved good.
	prepare func(context.Context) error
}

func (s *suite) addTrial(t trial) {
	if !slices.Contains(s.trials, t) {
		s.trials = append(s.trials, t)
	}
}

func (s *suite) addRatio(r ratio) {
	s.addTrial(r.theirs.trial)
	s.addTrial(r.ours.trial)
	s.ratios = append(s.ratios, r)
}

// dropTrials removes trials, and the ratios that need them.
func (s *suite) dropTrials(drop func(trial) bool) {
	s.trials = slices.DeleteFunc(s.trials, drop)
	s.ratios = slices.DeleteFunc(s.ratios, func(r ratio) bool { return drop(r.ours.trial) || drop(r.theirs.trial) })
}

// narrow keeps what the flags ask for.
func (s *suite) narrow(o *options) error {
	isGoal, err := chooser("--goal", o.goals, s.ratios, func(r ratio) string { return r.goal })
	if err != nil {
		return err
	}
	isWorkload, err := chooser("--workload", o.workloads, s.trials, func(t trial) string { return t.workload.name() })
	if err != nil {
		return err
	}
	isContender, err := chooser("--contender", o.contenders, s.trials, func(t trial) string { return t.name })
	if err != nil {
		return err
	}
	s.ratios = slices.DeleteFunc(s.ratios, func(r ratio) bool { return !isGoal(r) || !isWorkload(r.ours.trial) })
	ratios := slices.Clone(s.ratios)
	s.dropTrials(func(t trial) bool {
		needed := slices.ContainsFunc(ratios, func(r ratio) bool { return r.ours.trial == t || r.theirs.trial == t })
		return !isContender(t) || !needed && (len(o.goals) > 0 || !isWorkload(t))
	})
	return nil
}

// chooser returns a test for the items whose names were asked for: all, if none was.
func chooser[T any](flag string, asked []string, items []T, name func(T) string) (func(T) bool, error) {
	has := func(names []string, want string) bool {
		return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, want) })
	}
	var known []string
	for _, item := range items {
		if !has(known, name(item)) {
			known = append(known, name(item))
		}
	}
	for _, want := range asked {
		if !has(known, want) {
			return nil, fmt.Errorf("%s %q: use %s", flag, want, strings.Join(known, ", "))
		}
	}
	return func(item T) bool { return len(asked) == 0 || has(asked, name(item)) }, nil
}
