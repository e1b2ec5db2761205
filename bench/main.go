// Bench measures msgr beside other transports, and against its goals. It runs on Linux.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// options are the flags that every suite takes.
type options struct {
	goals, workloads, contenders []string
	rounds                       int
	duration                     time.Duration
	msgrBench                    string
	set                          []string
	markdown, plot               string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	var o options
	root := &cobra.Command{
		Use:   "bench",
		Short: "Measure msgr beside net.Conn, gnet, gRPC, drpc, NATS and UCX, and against its goals",
		Example: "  go run . --markdown speed.md --plot speed.svg\n" +
			"  go run . --goal posix-net --workload 64x1 --rounds 3\n" +
			"  go run . --contender posix,nats\n" +
			"  go run . against HEAD~1 --goal posix",
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.run(cmd, speedSuite()) },
	}
	set := root.PersistentFlags()
	set.StringSliceVar(&o.goals, "goal", nil, "only these goals, and the contenders that they need")
	set.StringSliceVar(&o.workloads, "workload", nil, "only these workloads, as SIZExDEPTH: 64x1, 64x64, 4Kx64, 1Mx8")
	set.StringSliceVar(&o.contenders, "contender", nil, "only these contenders")
	set.IntVar(&o.rounds, "rounds", 5, "turns that each contender takes")
	set.DurationVar(&o.duration, "duration", time.Second, "measured time of one turn")
	set.StringVar(&o.msgrBench, "msgr-bench", "", "`PATH` of the msgr-bench to measure (default: build this tree's)")
	set.StringArrayVar(&o.set, "set", nil, "an option for msgr, as `KEY=VALUE`; the goals are for none")
	set.StringVar(&o.markdown, "markdown", "", "also write the tables to `FILE`")
	set.StringVar(&o.plot, "plot", "", "draw the figures in `FILE`, which ends in .svg or .png")
	root.AddCommand(newGrowthCommand(&o), newAgainstCommand(&o), newPriorityCommand(&o), newFootprintCommand(),
		newRPCCommand(&o), newRailsCommand(&o), newCardCommand(&o), newLabCommand(&o), newDriveCommand(), newServeCommand())
	return root
}
