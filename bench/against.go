package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/test/release"
)

var (
	msgrStream    = msgrContender("stream", "msgr posix, stream", "--mode=stream")
	msgrShmStream = msgrContender("shm-stream", "msgr rdma on shm, stream", "--mode=stream", "--stack=rdma", "--set=ms_async_rdma_provider=shm")
)

func newAgainstCommand(o *options) *cobra.Command {
	releases := release.Commits()
	latest := releases[len(releases)-1]
	return &cobra.Command{
		Use:   "against [COMMIT]",
		Short: "Measure this tree in turn with an earlier commit, by default the latest release",
		Long: "Measure this tree in turn with an earlier commit, by default the latest release, " + latest + ".\n\n" +
			"The goals are posix, call, secure, shm, lossless and stream. Each is to be no worse than that commit.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := os.MkdirTemp("", "msgr-against")
			if err != nil {
				return err
			}
			defer os.RemoveAll(dir)
			e := earlier{commit: latest, binary: filepath.Join(dir, "msgr-bench")}
			if len(args) > 0 {
				e.commit = args[0]
			}
			s := e.suite()
			s.prepare = func(ctx context.Context) error { return e.build(ctx, dir) }
			return o.run(cmd, s)
		},
	}
}

// An earlier is a commit to measure against, and its msgr-bench.
type earlier struct{ commit, binary string }

func (e earlier) build(ctx context.Context, dir string) error {
	root, err := sourceRoot(ctx)
	if err != nil {
		return err
	}
	if err := release.Extract(ctx, root, e.commit, dir); err != nil {
		return err
	}
	return release.Build(ctx, dir, "./cmd/msgr-bench", e.binary)
}

// contender is c as the commit has it. It keeps c's name, so that --contender chooses the pair.
func (e earlier) contender(c *contender) *contender {
	return &contender{name: c.name, title: fmt.Sprintf("%s, at %s", c.title, e.commit),
		run: func(ctx context.Context, r *rig, w workload) (load.Result, error) {
			theirs := *r
			theirs.binary = e.binary
			return c.run(ctx, &theirs, w)
		}}
}

func (e earlier) suite() suite {
	var s suite
	add := func(goal string, c *contender, workloads []workload) {
		theirs := e.contender(c)
		for _, w := range workloads {
			s.addRatio(newRatio(goal, trial{c, w}, trial{theirs, w}, w.metric(), 1))
		}
	}
	for _, c := range []*contender{msgrPosix, msgrCall, msgrSecure, msgrShm} {
		add(c.name, c, standardWorkloads)
	}
	var lossless []workload
	for _, w := range standardWorkloads {
		w.lossless = true
		lossless = append(lossless, w)
	}
	add("lossless", msgrPosix, lossless)
	add("lossless", msgrShm, lossless)

	// A stream has no depth, so 64x1 would only repeat 64x64.
	add("stream", msgrStream, standardWorkloads[1:])
	add("stream", msgrShmStream, standardWorkloads[1:])
	return s
}
