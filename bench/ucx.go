package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// ucxContender is ucx_perftest, which polls and never sleeps.
func ucxContender(name, title string, env ...string) *contender {
	const program = "ucx_perftest"
	const medianColumn, meanColumn, columns = 1, 3, 8 // of its CSV, in microseconds
	return &contender{name: name, title: title, needs: program, run: func(ctx context.Context, r *rig, w workload) (result load.Result, err error) {
		// Its ping-pong reports half round trips.
		test, legs := []string{"-t", "ucp_am_lat"}, 2.0
		if w.depth > 1 {
			test, legs = []string{"-t", "tag_bw", "-O", strconv.Itoa(w.depth)}, 1
		}
		err = r.fillTurn(fmt.Sprint(name, w), func(count int) (float64, error) {
			warmup := count / 5
			args := append([]string{"127.0.0.1", "-f", "-v", "-s", strconv.Itoa(w.size), "-n", strconv.Itoa(count), "-w", strconv.Itoa(warmup)}, test...)
			row, cpu, err := toolPair{program: program, client: args, env: env}.run(ctx, columns)
			if err != nil {
				return 0, err
			}
			result.OpsPerSec = 1e6 / (legs * max(row[meanColumn], 0.001))
			result.BytesPerSec = result.OpsPerSec * float64(w.size)
			result.CPUPerOp = float64(cpu.Microseconds()) / float64(count+warmup)
			if w.depth == 1 {
				result.P50 = legs * row[medianColumn]
			}
			return result.OpsPerSec, nil
		})
		return result, err
	}}
}
