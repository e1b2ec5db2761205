package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/bench/report"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// standardTime is shared out among the runs of one table. Warm-ups add a fifth.
const standardTime, standardRounds = 15 * time.Second, 3

type standardFlags struct {
	sources  config.Sources
	workload workloadFlags
	output   outputFlags
	rounds   int
}

func newStandardCommand() *cobra.Command {
	var f standardFlags
	cmd := &cobra.Command{
		Use:   "msgr-bench",
		Short: "Measure msgr between two processes, and check what arrives",
		Long: "Measure msgr between two processes, and check what arrives.\n\n" +
			"With no command, run the standard workloads on every usable stack, in about 20 s.",
		RunE: f.run,
	}
	set := cmd.Flags()
	f.sources.AddFlags(set)
	f.workload.add(set, 0)
	f.output.add(set)
	set.IntVar(&f.rounds, "rounds", standardRounds, "runs of each workload; the table has their medians")
	return cmd
}

func (f *standardFlags) run(cmd *cobra.Command, _ []string) error {
	targets, skipped, err := usableTargets(f.sources)
	if err != nil {
		return err
	}
	shapes := []struct{ size, depth int }{{64, 1}, {64, 64}, {4 << 10, 64}, {1 << 20, 8}}
	if !cmd.Flags().Changed("duration") {
		f.workload.Duration = standardTime / time.Duration(standardRounds*len(shapes)*len(targets))
	}
	s := series{targets: targets, rounds: f.rounds}
	for _, shape := range shapes {
		w, err := f.workload.workload(shape.size, shape.depth)
		if err != nil {
			return err
		}
		s.workloads = append(s.workloads, w)
	}
	if err := f.output.present(cmd, s); err != nil {
		return err
	}
	for _, why := range skipped {
		cmd.PrintErrln(report.Printable(why))
	}
	return nil
}

// usableTargets returns a target for each stack that works here. Each stack is set
// only as a default, so an option that names one narrows the list to it.
func usableTargets(sources config.Sources) (targets []*target, skipped []string, err error) {
	var tried []string
	var firstProblem error
	for _, defaults := range [][]string{
		{typeOption + "=async+posix"},
		{typeOption + "=async+rdma", providerOption + "=" + rdma.ProviderShm},
		{typeOption + "=async+rdma", providerOption + "=" + rdma.ProviderIBVerbs},
	} {
		sources.Defaults = defaults
		t, err := newTarget(sources, "")
		if err != nil {
			return nil, nil, err
		}
		// If the user chose rdma, skip the first entry, which names no provider. The
		// other two cover it.
		if slices.Contains(tried, t.transport()) || t.usesRDMA() && len(defaults) == 1 {
			continue
		}
		tried = append(tried, t.transport())
		if err := t.checkStack(); err != nil {
			skipped = append(skipped, "Not measured: "+t.transport()+": "+err.Error())
			firstProblem = cmp.Or(firstProblem, err)
			continue
		}
		targets = append(targets, t)
	}
	if len(targets) == 0 {
		return nil, nil, firstProblem
	}
	return targets, skipped, nil
}
