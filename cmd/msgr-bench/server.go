package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/bench/cephping"
	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/internal/bench/mesh"
	"github.com/asyncmsgr/msgr/internal/bench/report"
	"github.com/asyncmsgr/msgr/internal/hangup"
	"github.com/asyncmsgr/msgr/internal/ping"
)

// drainTime is how long a server that is told to end may go on answering.
const drainTime = time.Second

type serverFlags struct {
	sources      config.Sources
	listen       string
	handlerDelay time.Duration
	meshAllow    []string
	json, child  bool
	profile      profile
}

// A greeting is what `server --json` prints once it listens.
type greeting struct {
	Listening string `json:"listening"`
}

func newServerCommand() *cobra.Command {
	var f serverFlags
	// A script may give both ends the same flags.
	clientsOwn := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(workloadFlags).addSingle(clientsOwn)
	clientsOwn.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })

	cmd := &cobra.Command{
		Use:   "server --listen HOST:PORT",
		Short: "Answer clients and pings until SIGTERM; SIGHUP reloads the keyring",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			clientsOwn.VisitAll(func(flag *pflag.Flag) {
				if flag.Changed {
					cmd.PrintErrf("msgr-bench: --%s has no effect on a server: each client chooses\n", flag.Name)
				}
			})
			return f.profile.during(func() error { return f.serve(cmd) })
		},
	}
	set := cmd.Flags()
	f.sources.AddFlags(set)
	f.profile.add(set)
	set.StringVar(&f.listen, "listen", "", "`HOST:PORT` to listen on; port 0 picks one (default: public_addr)")
	set.DurationVar(&f.handlerDelay, "handler-delay", 0, "time that the handler spends on each request")
	set.StringArrayVar(&f.meshAllow, "mesh-allow", nil, "take orders from mesh to test the hosts in `CIDR`, or in several with commas (default: take none)")
	set.BoolVar(&f.json, "json", false, "print the address as a JSON object")
	set.BoolVar(&f.child, "child", false, "end when standard input does")
	set.Lookup("child").Hidden = true
	set.AddFlagSet(clientsOwn)
	return cmd
}

func (f *serverFlags) serve(cmd *cobra.Command) error {
	ctx := cmd.Context()
	if f.child {
		ctx = child.WithParent(ctx)
	}
	if f.handlerDelay < 0 {
		return fmt.Errorf("--handler-delay %v: use 0 or more", f.handlerDelay)
	}
	allow, err := mesh.ParseRanges(f.meshAllow)
	if err != nil {
		return fmt.Errorf("--mesh-allow: %w", err)
	}
	cfg, err := config.Load(f.sources)
	if err != nil {
		return err
	}
	if f.listen == "" && cfg.Values()["public_addr"] == "" {
		return errors.New("say where to listen: --listen HOST:PORT, or the option public_addr")
	}
	server := load.NewServer(f.handlerDelay, bytesOption(cfg, maxMessageOption))
	agent := &mesh.Agent{Allow: allow, Config: cfg}
	service, err := cfg.Start(config.Program{
		Handler: cephping.Handler(cfg.Name(), ping.Handler(agent.Handler(server.Handle))), OnEvent: server.OnEvent, Policy: server.Policy,
	})
	if err != nil {
		return err
	}
	defer service.Close()
	agent.Stack = service.Stack
	defer hangup.Reload(slog.Default(), service.ReloadKeyring)()

	var addr net.Addr
	if f.listen == "" {
		addr, err = service.Listen(ctx)
	} else {
		addr, err = service.Messenger.Listen(ctx, f.listen)
	}
	if err != nil {
		return err
	}
	if f.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(greeting{addr.String()})
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "listening on", addr)
	}
	if err != nil {
		return err
	}

	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
	defer cancel()
	// What clients leave in flight is theirs to count, and no failure of the server.
	if err := service.Messenger.Shutdown(ctx); err != nil && !f.child {
		cmd.PrintErrln("msgr-bench:", report.Printable(err.Error()))
	}
	return nil
}
