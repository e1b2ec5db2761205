package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/admin"
)

const defaultAnswerTimeout = 10 * time.Second

func newDaemonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "daemon SOCKET WORDS...",
		Short: "Run a command on an admin socket",
		Long: `Run a command on the admin socket of a msgr service or a Ceph daemon, as
"ceph daemon" does. The command "help" lists the others.
The exit status is 1 if the command fails.`,
		Example: `  msgrctl daemon /run/app.asok perf dump
  msgrctl daemon /run/app.asok config get ms_type --format json`,
		DisableFlagParsing: true, // the admin command has flags of its own
		ValidArgsFunction:  completeDaemonWords,
	}
	format := cmd.Flags().StringP("format", "f", string(admin.Pretty), "json or json-pretty")
	timeout := answerTimeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		args, err := takeOwnFlags(cmd.Flags(), args)
		if err != nil {
			return err
		}
		if help, _ := cmd.Flags().GetBool("help"); help {
			return cmd.Help()
		}
		if err := needArgs(2, math.MaxInt)(cmd, args); err != nil {
			return fmt.Errorf(`%w; the word "help" lists a socket's commands`, err)
		}
		if f := admin.Format(*format); f != admin.Pretty && f != admin.Compact {
			return fmt.Errorf("unknown format %q; give %s or %s", f, admin.Compact, admin.Pretty)
		}
		ctx, cancel := awaitAnswer(cmd.Context(), *timeout)
		defer cancel()
		reply, err := admin.Client{Path: args[0]}.Run(ctx, admin.Format(*format), args[1:]...)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSuffix(string(reply), "\n"))
		return err
	}
	return cmd
}

func answerTimeoutFlag(cmd *cobra.Command) *time.Duration {
	return cmd.Flags().Duration("timeout", defaultAnswerTimeout, "how long to wait for the answer")
}

func awaitAnswer(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("waited %v; is the process stopped?", timeout))
}

// takeOwnFlags parses those of args that flags knows, wherever they stand,
// and returns the others.
func takeOwnFlags(flags *pflag.FlagSet, args []string) (rest []string, err error) {
	var own []string
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			rest = append(rest, args[i+1:]...)
			break
		}
		name, _, hasValue := strings.Cut(args[i], "=")
		var flag *pflag.Flag
		if long, ok := strings.CutPrefix(name, "--"); ok {
			flag = flags.Lookup(long)
		} else if len(name) == 2 && name[0] == '-' {
			flag = flags.ShorthandLookup(name[1:])
		}
		if flag == nil {
			rest = append(rest, args[i])
			continue
		}
		own = append(own, args[i])
		if !hasValue && flag.NoOptDefVal == "" && i+1 < len(args) {
			i++
			own = append(own, args[i])
		}
	}
	return rest, flags.Parse(own)
}

// completeDaemonWords asks the socket itself for the next word.
func completeDaemonWords(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	args, err := takeOwnFlags(cmd.Flags(), args)
	if err != nil || len(args) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	ctx, cancel := awaitAnswer(cmd.Context(), 2*time.Second)
	defer cancel()
	commands, err := admin.Client{Path: args[0]}.Commands(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	typed := args[1:]
	var next []cobra.Completion
	for _, c := range commands {
		words := strings.Fields(c.Prefix)
		if c.Help != "" && len(words) > len(typed) && slices.Equal(words[:len(typed)], typed) {
			next = append(next, printable(words[len(typed)]))
		}
	}
	slices.Sort(next)
	return slices.Compact(next), cobra.ShellCompDirectiveNoFileComp
}
