package main

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/bench/load"
)

// singleFlags are those of one workload against one server.
type singleFlags struct {
	sources  config.Sources
	workload workloadFlags
	output   outputFlags
	server   ownServer
	connect  string
}

func (f *singleFlags) add(set *pflag.FlagSet) {
	f.sources.AddFlags(set)
	f.workload.addSingle(set)
	f.output.add(set)
	f.output.single = true
}

func (f *singleFlags) run(cmd *cobra.Command, _ []string) error {
	w, err := f.workload.workload(f.workload.Size, f.workload.Depth)
	if err != nil {
		return err
	}
	t, err := newTarget(f.sources, f.connect)
	if err != nil {
		return err
	}
	return f.output.present(cmd, series{targets: []*target{t}, workloads: []load.Workload{w}, rounds: 1, server: f.server})
}

func newRunCommand() *cobra.Command {
	var f singleFlags
	cmd := &cobra.Command{
		Use:     "run",
		Short:   "Run one workload, against a server of its own in a second process",
		Example: "  msgr-bench run --stack rdma --size 4K --depth 64\n  msgr-bench run --lossless --verify --count 100000 --set ms_inject_socket_failures=200",
		Args:    cobra.NoArgs,
		RunE:    f.run,
	}
	f.add(cmd.Flags())
	cmd.Flags().StringVar(&f.server.listen, "listen", "", "`HOST:PORT` for the server (default: any port on loopback)")
	cmd.Flags().DurationVar(&f.server.handlerDelay, "handler-delay", 0, "time that the server's handler spends on each request")
	return cmd
}

func newClientCommand() *cobra.Command {
	var f singleFlags
	cmd := &cobra.Command{
		Use:   "client --connect HOST:PORT",
		Short: "Run one workload against a running server",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.connect == "" {
				return errors.New("name the server with --connect HOST:PORT, or let `msgr-bench run` start one")
			}
			return f.run(cmd, args)
		},
	}
	f.add(cmd.Flags())
	cmd.Flags().StringVar(&f.connect, "connect", "", "`HOST:PORT` of the server")
	return cmd
}
