package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
)

func newConfigCommand() *cobra.Command {
	var sources config.Sources
	show := &cobra.Command{
		Use:   "show",
		Short: "Print the value that each option would have, as JSON",
		Long: `Read the options as a service would, from the file, the MSGR_ variables and the
flags, and print their values: sizes in bytes, and times in seconds.
The exit status is 1 if an option is unknown or has a bad value.`,
		Example: "  msgrctl config show --config /etc/ceph/ceph.conf --name client.app",
		Args:    needArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(sources)
			if err != nil {
				return err
			}
			return printIndented(cmd.OutOrStdout(), cfg.Values())
		},
	}
	sources.AddFlags(show.Flags())

	cmd := &cobra.Command{
		Use:   "config",
		Short: "Check a configuration",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(show)
	return cmd
}

func printIndented(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
