package main

import (
	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

// flat is the most that a cost may rise and still count as level, given the noise.
const flat = 1.1

var cpuPerByte = report.Metric{Name: "CPU/byte", LowerIsBetter: true, Of: func(r load.Result) float64 { return r.CPUPerOp / float64(r.Size) }}

func newGrowthCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "growth",
		Short: "Measure many connections, all sizes, lossless sessions, and short cores",
		Long: "Measure many connections, all sizes, lossless sessions, and short cores.\n\n" +
			"The goals are idle, busy, tail, sizes, lossless, one-core and hog.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd, growthSuite()) },
	}
}

func growthSuite() suite {
	var s suite
	s.addConnections(msgrPosix, 10_000)
	s.addConnections(msgrShm, 1_000)
	for _, c := range []*contender{msgrPosix, msgrShm} {
		s.addSizes(c)
		for _, w := range standardWorkloads {
			lossless := w
			lossless.lossless = true
			s.addRatio(newRatio("lossless", trial{c, lossless}, trial{c, w}, w.metric(), 0))
		}
	}
	thousand := workload{size: 64, depth: 1, conns: 1000}
	s.addRatio(newRatio("busy", trial{msgrShm, thousand}, trial{msgrPosix, thousand}, report.CPU, 0.7))
	s.addCrowding("one-core", oneCore)
	s.addCrowding("hog", besideHog)
	return s
}

func (s *suite) addConnections(c *contender, most int) {
	for conns := 10; conns <= most; conns *= 10 {
		beside := shape(64, 64)
		beside.idle = conns - 1
		s.addRatio(newRatio("idle", trial{c, beside}, trial{c, shape(64, 64)}, report.CPU, flat))
	}
	for conns := 10; conns <= most; conns *= 10 {
		s.addRatio(newRatio("busy", trial{c, workload{size: 64, depth: 1, conns: conns}}, trial{c, shape(64, 1)}, report.CPU, 0))
	}
	crowd := trial{c, workload{size: 64, depth: 1, conns: 256}}
	s.addRatio(ratio{"tail", figure{crowd, report.P99}, figure{crowd, report.P50}, 3})
}

func (s *suite) addSizes(c *contender) {
	s.addRatio(newRatio("sizes", trial{c, shape(0, 64)}, trial{c, shape(64, 64)}, report.CPU, flat))
	for _, w := range []workload{shape(4<<10, 64), shape(64<<10, 64)} {
		s.addRatio(newRatio("sizes", trial{c, w}, trial{c, shape(1<<20, 8)}, cpuPerByte, 0))
	}
	for _, w := range []workload{shape(16<<20, 2), shape(256<<20, 2)} { // these outgrow the cache, on bare sockets too
		s.addRatio(newRatio("sizes", trial{c, w}, trial{netCRC, w}, report.Throughput, 0.9))
	}
}

func (s *suite) addCrowding(goal string, how crowding) {
	for _, w := range standardWorkloads {
		bound := 1.0
		if w == shape(64, 64) { // framing and checksums, which net.Conn goes without, share the core
			bound = 0.8
		}
		w.crowding = how
		for _, c := range []*contender{msgrPosix, msgrShm} {
			s.addRatio(newRatio(goal, trial{c, w}, trial{netConn, w}, w.metric(), bound))
		}
	}
}
