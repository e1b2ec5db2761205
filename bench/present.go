package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/chart"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

type measurements = map[trial][]load.Result

func (o *options) present(cmd *cobra.Command, s suite, got measurements) error {
	tables := []*report.Table{s.figureTable(got)}
	if len(s.ratios) > 0 {
		tables = append(tables, s.ratioTable(got))
	}
	notes := append(o.method(s, len(got[s.trials[0]])), s.notes...)
	var text, markdown strings.Builder
	for _, table := range tables {
		fmt.Fprintln(&text, table)
		fmt.Fprintln(&markdown, table.Markdown())
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text.String()+strings.Join(notes, "\n"))
	if o.markdown != "" {
		markdown.WriteString(strings.ReplaceAll(strings.Join(notes, "\n"), "*", `\*`) + "\n")
		err = errors.Join(err, os.WriteFile(o.markdown, []byte(markdown.String()), 0o666))
	}
	if o.plot != "" {
		err = errors.Join(err, chart.Bars(o.plot, s.rankings(got)))
	}
	return err
}

func (o *options) method(s suite, rounds int) []string {
	h := report.NewHeader()
	notes := []string{
		fmt.Sprintf("Medians of %d turns of %v, ± half their range; a ratio is the median of each round's own.", rounds, o.duration),
		fmt.Sprintf("Two processes on one host; %s, %d CPUs, %s. Latencies are whole round trips, and CPU is of both ends.", h.Platform, h.CPUs, h.Go),
	}
	if len(o.set) > 0 {
		notes = append(notes, "msgr ran with "+strings.Join(o.set, " ")+", and not with its defaults.")
	}
	if slices.ContainsFunc(s.trials, func(t trial) bool { return strings.HasSuffix(t.title, "*") }) {
		notes = append(notes, "* No checksum, and one way with no reply at depths above 1.")
	}
	if slices.ContainsFunc(s.trials, func(t trial) bool { return strings.HasPrefix(t.title, msgrShm.title) }) {
		notes = append(notes, "shm is shared memory. Its figures say nothing about an RDMA card.")
	}
	return notes
}

func (s suite) figureTable(got measurements) *report.Table {
	metrics := []report.Metric{report.P50, report.P99, report.Rate, report.Throughput, report.CPU}
	titles := []string{"<workload", "<contender"}
	for _, m := range metrics {
		titles = append(titles, m.Name)
	}
	table := report.NewTable(titles...)
	for _, t := range s.trials {
		cells := []string{t.workload.String(), t.title}
		for _, m := range metrics {
			switch sample := m.Sample(got[t]); {
			case sample.Median() == 0: // the tool does not tell
				cells = append(cells, "")
			case m.Name == t.workload.metric().Name:
				cells = append(cells, withSpread(sample))
			default:
				cells = append(cells, report.Number(sample.Median()))
			}
		}
		table.Add(cells...)
	}
	return table
}

func withSpread(s report.Sample) string {
	return strings.TrimSpace(report.Number(s.Median()) + " " + s.Spread())
}

// sample pairs the rounds, which cancels a drift that is slower than one round.
func (r ratio) sample(got measurements) report.Sample {
	ours, theirs := r.ours.metric.Sample(got[r.ours.trial]), r.theirs.metric.Sample(got[r.theirs.trial])
	for i := range ours {
		ours[i] /= theirs[i]
	}
	return ours
}

// against names what sets the second figure apart from the first.
func (r ratio) against() string {
	switch {
	case r.ours.contender != r.theirs.contender:
		return r.theirs.title
	case r.ours.workload != r.theirs.workload:
		return r.theirs.workload.String()
	}
	return r.theirs.metric.Name
}

func (s suite) ratioTable(got measurements) *report.Table {
	table := report.NewTable("<goal", "<contender", "<workload", "<metric", "<against", "ratio", "<bound", "<verdict")
	for _, r := range s.ratios {
		sample, bound, result := r.sample(got), "", ""
		if r.bound != 0 {
			bound, result = fmt.Sprintf("at least %g", r.bound), verdict(r.met(sample.Median()))
			if r.ours.metric.LowerIsBetter {
				bound = fmt.Sprintf("at most %g", r.bound)
			}
			if r.met(slices.Min(sample)) != r.met(slices.Max(sample)) {
				result += ", within noise"
			}
		}
		table.Add(r.goal, r.ours.title, r.ours.workload.String(), r.ours.metric.Name, r.against(), withSpread(sample), bound, result)
	}
	return table
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// rankings has the contenders of each workload, the best first.
func (s suite) rankings(got measurements) (rankings []chart.Ranking) {
	index := map[workload]int{}
	for _, t := range s.trials {
		m := t.workload.metric()
		if _, seen := index[t.workload]; !seen {
			index[t.workload] = len(rankings)
			better := "higher"
			if m.LowerIsBetter {
				better = "lower"
			}
			rankings = append(rankings, chart.Ranking{Title: fmt.Sprintf("%v: %s (%s is better)", t.workload, m.Name, better)})
		}
		r, bar := &rankings[index[t.workload]], chart.Bar{Name: t.title, Value: m.Sample(got[t]).Median(), Highlight: t.ours}
		place := 0
		for place < len(r.Bars) && r.Bars[place].Value < bar.Value == m.LowerIsBetter {
			place++
		}
		r.Bars = slices.Insert(r.Bars, place, bar)
	}
	return rankings
}
