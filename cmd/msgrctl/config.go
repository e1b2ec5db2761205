package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
)

func newConfigCommand() *cobra.Command {
	return newGroupCommand("config", "Check a configuration", newConfigShowCommand(), newConfigCheckCommand())
}

func newGroupCommand(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(commands...)
	return cmd
}

func newConfigShowCommand() *cobra.Command {
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Print the value that each option would have, as JSON",
		Long: `Read the options as a service would, from the file, the MSGR_ variables and the
flags, and print their values: sizes in bytes, and times in seconds.
What "config check" finds goes to standard error.
The exit status is 1 if an option is unknown or has a bad value.`,
		Example: "  msgrctl config show --config /etc/ceph/ceph.conf --name client.app",
		Args:    needArgs(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(sources)
			if err != nil {
				return err
			}
			if err := checkConfig(cmd, cfg, cmd.ErrOrStderr()); err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "a start would fail:", printableLines(err.Error()))
			}
			return printIndented(cmd.OutOrStdout(), cfg.Values())
		},
	}
	sources.AddFlags(cmd.Flags())
	return cmd
}

func newConfigCheckCommand() *cobra.Command {
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Do all that a start would, and list the keys that are ignored",
		Long: `Read the options, the keyring and the certificates, make the stack, and listen,
as a service or a router would. It uses free ports and another name for the admin
socket, so it is safe beside a running service.
The exit status is 1 if a start would fail.`,
		Example: "  msgrctl config check /etc/ceph/ceph.conf --name client.app",
		Args:    needArgs(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) == 1) == (sources.File != "") {
				return fmt.Errorf("give one file: %s", cmd.UseLine())
			} else if len(args) == 1 {
				sources.File = args[0]
			}
			cfg, err := config.Load(sources)
			if err != nil {
				return err
			}
			if err := checkConfig(cmd, cfg, cmd.OutOrStdout()); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s would start with %s.\n", printable(cfg.Name()), printable(sources.File))
			return err
		},
	}
	sources.AddFlags(cmd.Flags())
	return cmd
}

// checkConfig writes the ignored keys and the warnings to w.
func checkConfig(cmd *cobra.Command, cfg *config.Config, w io.Writer) error {
	for _, key := range cfg.Ignored() {
		fmt.Fprintln(w, "ignored:", printable(key))
	}
	timeless := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return cfg.Check(cmd.Context(), slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: timeless})))
}

func printIndented(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
