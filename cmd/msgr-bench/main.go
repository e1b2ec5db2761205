// Msgr-bench measures msgr's latency and throughput between two processes, and checks
// that every message arrives.
//
// With no arguments it runs a standard set of workloads on every usable stack, against
// a copy of itself as the server. Subcommands run one workload, sweep sizes and
// depths, test a mesh of hosts, and compare saved results. Run "msgr-bench help" for
// the list, or see docs/msgr-bench.md.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/bench/report"
	"github.com/asyncmsgr/msgr/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends a command that is stuck
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprint(os.Stderr, "msgr-bench: ")
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintln(os.Stderr, report.Printable(strings.TrimSpace(line)))
		}
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := newStandardCommand()
	root.Version, root.SilenceErrors, root.SilenceUsage = version.String(), true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newServerCommand(), newClientCommand(), newSweepCommand(), newCompareCommand(), newMeshCommand())
	for _, cmd := range append(root.Commands(), root) {
		complete(cmd, "stack", "posix", "rdma")
		complete(cmd, "mode", "async", "call", "stream")
		complete(cmd, "alloc", "registered", "heap")
	}
	return root
}

// complete tells the shell the values of a flag, if cmd has it.
func complete(cmd *cobra.Command, flag string, values ...string) {
	// The errors are for a flag that is missing, or that has its values already.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
