package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/ping"
)

func newPingCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ping HOST:PORT",
		Short: "Check each step of a connection to a peer, then small and large messages",
		Long: `Check the name, the socket, RDMA, the handshake and authentication, then send ten
messages of 64 B and ten of 1 MiB. Give it a real client's options and key.

The messages are zeros, of type 0x7b10, and reach the peer's handler. A program
need not answer them. The exit status is 1 if a step fails.`,
		Example: "  msgrctl ping node2:6800\n  msgrctl ping node2:6800 --stack rdma --set keyring=/etc/msgr/keyring",
		Args:    needArgs(1, 1),
	}
	var sources config.Sources
	sources.AddFlags(cmd.Flags())
	cmd.Flags().Lookup("admin-socket").Hidden = true
	plan := ping.Plan{Size: 1 << 20, Count: 10}
	cmd.Flags().DurationVar(&plan.Timeout, "timeout", 5*time.Second, "how long a step or a message may take")
	noMessages := cmd.Flags().Bool("no-messages", false, "stop after authentication, so that the peer's handler sees nothing")
	asJSON := cmd.Flags().Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if plan.Timeout <= 0 {
			return fmt.Errorf("--timeout %v: use a time above 0, such as 5s", plan.Timeout)
		}
		if *noMessages {
			plan.Size = 0
		}
		report, err := pingPeer(cmd.Context(), sources, strings.TrimSpace(args[0]), plan)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printIndented(cmd.OutOrStdout(), report)
		} else {
			_, err = io.WriteString(cmd.OutOrStdout(), formatSteps(report.Steps))
		}
		if step, failed := report.Failure(); failed {
			return fmt.Errorf("ping failed at the step %q", step.Name)
		}
		return err
	}
	return cmd
}

func pingPeer(ctx context.Context, sources config.Sources, addr string, plan ping.Plan) (ping.Report, error) {
	cfg, err := config.Load(sources)
	if err != nil {
		return ping.Report{}, err
	}
	st, err := cfg.NewStack(nil, slog.New(slog.DiscardHandler)) // the steps say what it chose
	if err != nil {
		return ping.Report{}, err
	}
	defer st.Close()
	return ping.Run(ctx, cfg, st, addr, plan)
}

func formatSteps(steps []ping.Step) string {
	var out strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&out, "%-14s  %-10s  %s\n", step.Name, step.Outcome, printable(step.Detail))
	}
	return out.String()
}
