package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/asyncmsgr/msgr/cephmon"
	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
)

// maxMonInput is far above a CRUSH map, the largest thing that commands take.
const maxMonInput = 64 << 20

func newMonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mon JSON",
		Short: "Run a command on a real Ceph monitor",
		Long: `Run a command on the monitors of a Ceph cluster, from its ceph.conf and keyring.
The command is the JSON that "ceph" would send; {"prefix":"get_command_descriptions"}
lists them. If a connection breaks the command is sent again, so it may run twice.
The exit status is 1 if the command fails.`,
		Example: `  msgrctl mon --config /etc/ceph/ceph.conf '{"prefix":"status","format":"json"}'
  msgrctl mon -c ceph.conf -i motd.txt '{"prefix":"config-key set","key":"motd"}'`,
		Args: needArgs(1, 1),
	}
	// A cluster's ceph.conf leaves out what Ceph does by default.
	sources := config.Sources{Defaults: []string{"auth_client_required=cephx", "ms_mon_client_mode=secure crc", "ms_async_rdma_dialect=ceph"}}
	cmd.Flags().StringVarP(&sources.File, "config", "c", "", "the cluster's ceph.conf `FILE`")
	cmd.Flags().StringVarP(&sources.Name, "name", "n", "client.admin", "the entity to be, as `TYPE.ID`")
	cmd.Flags().StringArrayVar(&sources.Set, "set", nil, "an option as `KEY=VALUE`, such as keyring or mon_host")
	inFile := cmd.Flags().StringP("in-file", "i", "", "the `FILE` that is the command's input; - is standard input")
	timeout := cmd.Flags().Duration("timeout", 30*time.Second, "how long to wait for a monitor and its answer")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var command struct{ Prefix string }
		if err := json.Unmarshal([]byte(args[0]), &command); err != nil || command.Prefix == "" {
			return fmt.Errorf(`%.80q is not a JSON object with a prefix; write it as '{"prefix":"osd tree","format":"json"}'`, args[0])
		}
		input, err := readMonInput(cmd, *inFile)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("waited %v (--timeout)", *timeout))
		defer cancel()
		reply, err := askMonitor(ctx, sources, args[0], input, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return printMonReply(cmd, reply)
	}
	return cmd
}

func readMonInput(cmd *cobra.Command, path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	r := cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		r = f
	}
	input, err := io.ReadAll(io.LimitReader(r, maxMonInput+1))
	if len(input) > maxMonInput {
		return nil, fmt.Errorf("--in-file %s is over the limit of %d MiB", path, maxMonInput>>20)
	}
	return input, err
}

func askMonitor(ctx context.Context, sources config.Sources, command string, input []byte, notes io.Writer) (cephmon.Reply, error) {
	sources.Set = append(sources.Set, "auth_service_required=none", "ms_service_mode=crc") // we never listen, so only dialling needs a key
	cfg, err := config.Load(sources)
	if err != nil {
		return cephmon.Reply{}, err
	}
	monitors, err := cfg.Monitors()
	if err != nil {
		return cephmon.Reply{}, err
	}
	options, err := cfg.MessengerOptions()
	if err != nil {
		return cephmon.Reply{}, err
	}
	options.Logger = slog.New(slog.DiscardHandler) // a fault that matters ends up in the error
	if options.Stack, err = cfg.NewStack(nil, options.Logger); err != nil {
		return cephmon.Reply{}, err
	}
	defer options.Stack.Close()
	client, err := awaitMonitor(ctx, monitors, options, notes)
	if err != nil {
		return cephmon.Reply{}, err
	}
	defer client.Close()
	inTheClear := func(c messenger.ConnDump) bool { return c.Mode == messenger.ModeCRC }
	if options.Security.Keyring != nil && slices.ContainsFunc(client.Messenger().Dump().Conns, inTheClear) {
		fmt.Fprintln(notes, "msgrctl: this connection is not encrypted; to insist, set ms_mon_client_mode=secure")
	}
	return client.Command(ctx, command, input)
}

// awaitMonitor waits for monitors that are down, as in a restart, and says at once that it does.
func awaitMonitor(ctx context.Context, monitors []string, options messenger.Options, notes io.Writer) (*cephmon.Client, error) {
	client, err := cephmon.Dial(ctx, monitors, options)
	down := func() bool { return errors.Is(err, syscall.ECONNREFUSED) && ctx.Err() == nil }
	if down() {
		fmt.Fprintf(notes, "msgrctl: still trying: %s\n", printableLines(err.Error()))
	}
	for down() {
		client, err = cephmon.Dial(ctx, monitors, options) // which pauses between its rounds
	}
	return client, err
}

// printMonReply gives a pipe or a file the exact bytes, which may be a binary map.
func printMonReply(cmd *cobra.Command, reply cephmon.Reply) error {
	if reply.Status != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), printableLines(strings.TrimSuffix(reply.Status, "\n")))
	}
	out, text := cmd.OutOrStdout(), string(reply.Output)
	if file, ok := out.(*os.File); ok && text != "" && term.IsTerminal(int(file.Fd())) {
		text = printableLines(strings.TrimSuffix(text, "\n")) + "\n"
	}
	_, err := io.WriteString(out, text)
	return err
}
