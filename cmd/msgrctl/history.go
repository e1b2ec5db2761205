package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/messenger"
)

func newHistoryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history SOCKET",
		Short: "Show past stalls, faults, refusals and lost sessions",
		Long: `Show a service's recent stalls, faults, refusals, lost sessions and changes of
options, oldest first. For JSON, run "msgrctl daemon SOCKET messenger history".`,
		Args: needArgs(1, 1),
	}
	timeout := answerTimeoutFlag(cmd)
	since := cmd.Flags().Duration("since", 0, "only those of so long ago or less, such as 10m")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *since < 0 {
			return fmt.Errorf("--since is %v; give how long ago to start, such as 10m", *since)
		}
		ctx, cancel := awaitAnswer(cmd.Context(), *timeout)
		defer cancel()
		var reply struct {
			Incidents []messenger.Incident `json:"history"`
		}
		if err := (admin.Client{Path: args[0]}).Call(ctx, "messenger history", nil, &reply); err != nil {
			return err
		}
		var text strings.Builder
		for _, i := range reply.Incidents {
			if *since == 0 || time.Since(i.Time) <= *since {
				text.WriteString(paragraph("", fmt.Sprintf("%s %s %s %s", i.Time.Local().Format("2006-01-02 15:04:05.000"), i.Kind, i.Name, i.Peer)) + paragraph("  ", i.Detail))
			}
		}
		_, err := io.WriteString(cmd.OutOrStdout(), cmp.Or(text.String(), "Nothing has gone wrong.\n"))
		return err
	}
	return cmd
}
