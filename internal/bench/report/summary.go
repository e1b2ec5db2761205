package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// SharedMemoryNote goes under any figures from the shm provider.
const SharedMemoryNote = "shm is shared memory on this host. Its figures say nothing about an RDMA card."

// Summary returns one table of medians, and under it what its reader should know.
func Summary(results []load.Result) string {
	table := NewTable("<stack", "<provider", "<size x depth", Rate.Name, "", Throughput.Name, P50.Name, P99.Name, P999.Name, CPU.Name)
	var notes []string
	note := func(text string) {
		if text = Printable(text) + "\n"; !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
	}
	for _, g := range Groups(results) {
		median := func(m Metric) string { return Number(m.Sample(g.Rounds).Median()) }
		table.Add(g.Stack, g.Provider, g.Workload(), median(Rate), Rate.Sample(g.Rounds).Spread(),
			median(Throughput), median(P50), median(P99), median(P999), median(CPU))
		switch reason := g.Rounds[0].Reason; {
		case g.Provider == "shm":
			note(SharedMemoryNote)
		case g.Stack == "rdma" && strings.Contains(g.Provider, "tcp"):
			note("The RDMA stack fell back to TCP: " + reason)
		case reason != "":
			note(g.Transport() + ": " + reason)
			if strings.HasPrefix(reason, "rxe") { // the reason begins with the device
				note("An rxe device is Soft-RoCE, in software. Its figures say nothing about an RDMA card.")
			}
		}
	}
	return table.String() + "\n" + totals(results) + strings.Join(notes, "")
}

func totals(results []load.Result) string {
	var sum load.Result
	for _, r := range results {
		sum.Ops += r.Ops
		sum.Seconds += r.Seconds
		sum.Errors += r.Errors
		sum.Lost += r.Lost
		sum.Duplicated += r.Duplicated
		sum.Corrupt += r.Corrupt
		sum.Reconnects += r.Reconnects
	}
	return fmt.Sprintf("%d messages arrived in %.1f s: %d errors, %d lost, %d duplicated, %d corrupt, %d reconnects.\n",
		sum.Ops, sum.Seconds, sum.Errors, sum.Lost, sum.Duplicated, sum.Corrupt, sum.Reconnects)
}
