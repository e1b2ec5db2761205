// Msgrctl is the operator's tool for services that embed msgr.
//
// The commands daemon, top, why and history query a running service through its admin
// socket. The commands config, doctor and ping check a configuration, the host's RDMA
// devices and the path to a peer. The rest manage keys, send commands to a Ceph
// monitor, and run a router. Run "msgrctl help" for details.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends a command that is stuck
	if err := newRootCommand().ExecuteContext(ctx); errors.Is(err, errStalled) {
		os.Exit(stalledStatus)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "msgrctl:", printableLines(err.Error()))
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "msgrctl",
		Short:         "Inspect services that embed msgr, and the machines they run on",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		newDaemonCommand(),

		newTopCommand(),
		newWhyCommand(),
		newHistoryCommand(),
		newKeygenCommand(),
		newKeyringCommand(),
		newMonCommand(),
		newConfigCommand(),
		newRouterCommand(),
		newDoctorCommand(),
		newPingCommand(),
	)
	return root
}

// needArgs accepts least to most arguments, and otherwise shows the usage line.
func needArgs(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
