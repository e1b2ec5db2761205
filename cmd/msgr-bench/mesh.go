package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/bench/chart"
	"github.com/asyncmsgr/msgr/internal/bench/mesh"
	"github.com/asyncmsgr/msgr/internal/bench/report"
)

type meshFlags struct {
	sources config.Sources
	hosts   []string
	test    mesh.Test
	output  outputFlags
}

func newMeshCommand() *cobra.Command {
	f := meshFlags{test: mesh.Test{Size: 1 << 20}}
	cmd := &cobra.Command{
		Use:   "mesh --hosts HOST:PORT,...",
		Short: "Have every host test every other, and name the host or link at fault",
		Long: `Have every host test every other, and name the host or link at fault.
Each host runs "msgr-bench server --mesh-allow CIDR", and tests with its own
stack and keys. The exit status is 1 if a pair fails.`,
		Example: "  msgr-bench mesh --hosts node1:6800,node2:6800,node3:6800 --plot mesh.svg",
		Args:    cobra.NoArgs,
		RunE:    f.run,
	}
	set := cmd.Flags()
	f.sources.AddFlags(set)
	set.StringArrayVar(&f.hosts, "hosts", nil, "the servers, as `HOST:PORT,...` by which they reach each other")
	set.Var((*size)(&f.test.Size), "size", "payload bytes of a large message")
	set.DurationVar(&f.test.Duration, "duration", 200*time.Millisecond, "how long each pair sends large messages")
	set.DurationVar(&f.test.Timeout, "timeout", 5*time.Second, "how long a step or a message may take")
	set.BoolVar(&f.output.json, "json", false, "print one JSON object in place of the matrices")
	set.StringVar(&f.output.plot, "plot", "", "draw the matrices in `FILE`, which ends in .svg or .png")
	return cmd
}

func (f *meshFlags) run(cmd *cobra.Command, _ []string) error {
	hosts, err := mesh.ParseHosts(f.hosts)
	if err != nil {
		return fmt.Errorf("--hosts: %w", err)
	}
	if err := errors.Join(f.test.Check(), f.output.checkPaths()); err != nil {
		return err
	}
	cfg, err := config.Load(f.sources)
	if err != nil {
		return err
	}
	service, err := cfg.Start(config.Program{Logger: slog.New(slog.DiscardHandler)}) // a fault that matters ends up in the report
	if err != nil {
		return err
	}
	defer service.Close()

	bar := newBar(1)
	bar.Describe(fmt.Sprintf("%d hosts", len(hosts)))
	result, err := mesh.Run(cmd.Context(), service.Messenger, hosts, f.test, func(done, total int) {
		bar.ChangeMax(total + 1) // a full bar stays full, and the total may yet grow
		_ = bar.Set(done)
	})
	_ = bar.Clear() // progress is only for show
	if err != nil {
		return err
	}
	return errors.Join(result.Err(), f.write(cmd, result))
}

func (f *meshFlags) write(cmd *cobra.Command, result *mesh.Report) (err error) {
	if f.output.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(struct {
			report.Header
			*mesh.Report
		}{report.NewHeader(), result})
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), result)
	}
	if f.output.plot != "" {
		err = errors.Join(err, chart.Mesh(f.output.plot, result))
	}
	return err
}
