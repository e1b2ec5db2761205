package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/bench/internal/peer"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

func newPriorityCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "priority",
		Short: "Measure a small Call beside large ones on one Conn, with and without Policy.ByPriority",
		Long: "Measure a 64 B Call beside eight of 4 MiB on one Conn, with and without Policy.ByPriority.\n\n" +
			"The goals are small, for its latency, and bulk, for the rate of the others. The contenders are posix and shm.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(o.set) > 0 || o.msgrBench != "" {
				return errors.New("priority does not run msgr-bench; leave out --set and --msgr-bench")
			}
			return o.run(cmd, prioritySuite())
		},
	}
}

func prioritySuite() suite {
	s := suite{notes: []string{
		fmt.Sprintf("Latencies are of the 64 B Call, made %v after the last one returned. Rates and CPU are for the large Calls.", peer.SmallCallPause),
	}}
	for _, on := range []struct{ name, title, transport string }{
		{msgrPosix.name, msgrPosix.title, peer.MixedPosix},
		{msgrShm.name, msgrShm.title, peer.MixedShm},
	} {
		with := mixedContender(on.name, on.title+", ByPriority", on.transport, true)
		without := mixedContender(on.name, on.title, on.transport, false)
		for _, where := range []bulk{inRequests, inReplies} {
			w := shape(4<<20, 8)
			w.bulk = where
			ours, theirs := trial{with, w}, trial{without, w}
			s.addRatio(newRatio("small", ours, theirs, report.P50, 0.1))
			s.addRatio(newRatio("small", ours, theirs, report.P99, 0.1))
			s.addRatio(newRatio("bulk", ours, theirs, report.Throughput, 0.8))
		}
	}
	return s
}

func mixedContender(name, title, transport string, byPriority bool) *contender {
	return &contender{name: name, title: title, ours: byPriority, run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
		return r.result(ctx, w, r.self, "drive", transport,
			fmt.Sprint("--by-priority=", byPriority), fmt.Sprint("--large-replies=", w.bulk == inReplies))
	}}
}
