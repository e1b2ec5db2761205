package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
)

type sweepFlags struct {
	sources  config.Sources
	workload workloadFlags
	output   outputFlags
	sizes    []string
	depths   []int
	rounds   int
	connect  string
}

func newSweepCommand() *cobra.Command {
	var f sweepFlags
	cmd := &cobra.Command{
		Use:     "sweep",
		Short:   "Run every size at every depth, and plot latency and throughput",
		Example: "  msgr-bench sweep --stack rdma --sizes 64,4K,1M --depths 1,64 --plot sweep.svg --save sweep.json",
		Args:    cobra.NoArgs,
		RunE:    f.run,
	}
	set := cmd.Flags()
	f.sources.AddFlags(set)
	f.workload.add(set, 400*time.Millisecond)
	f.output.add(set)
	set.StringSliceVar(&f.sizes, "sizes", []string{"64", "512", "4K", "32K", "256K", "1M"}, "payload bytes of a request")
	set.IntSliceVar(&f.depths, "depths", []int{1, 8, 64}, "messages in flight on each connection")
	set.IntVar(&f.rounds, "rounds", standardRounds, "runs of each workload; the table and the plot have their medians")
	set.StringVar(&f.output.plot, "plot", "", "draw the results in `FILE`, which ends in .svg or .png")
	set.StringVar(&f.connect, "connect", "", "`HOST:PORT` of a running server (default: start one)")
	return cmd
}

func (f *sweepFlags) run(cmd *cobra.Command, _ []string) error {
	sizes, err := parseSizes(f.sizes)
	if err != nil {
		return fmt.Errorf("--sizes: %w", err)
	}
	if n := len(sizes) * len(f.depths); n == 0 {
		return errors.New("--sizes and --depths each need a value, such as --sizes 64,4K --depths 1,64")
	} else if n > maxRuns {
		return fmt.Errorf("--sizes and --depths make %d workloads, and the limit is %d", n, maxRuns)
	}
	t, err := newTarget(f.sources, f.connect)
	if err != nil {
		return err
	}
	s := series{targets: []*target{t}, rounds: f.rounds}
	for _, size := range ascending(sizes) {
		for _, depth := range ascending(f.depths) {
			w, err := f.workload.workload(size, depth)
			if err != nil {
				return err
			}
			s.workloads = append(s.workloads, w)
		}
	}
	return f.output.present(cmd, s)
}

func ascending(values []int) []int { return slices.Compact(slices.Sorted(slices.Values(values))) }
