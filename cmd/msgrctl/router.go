package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/internal/hangup"
)

func newRouterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "router --listen HOST:PORT --allow CIDR[:PORTS]",
		Short: "Relay connections between networks or stacks",
		Long: `Accept connections on one stack, and relay them on another to the destinations
that --allow names. Clients reach the router through ms_routers. It runs until
SIGTERM or SIGINT, and SIGHUP reloads its keyring.

Whoever reaches its port can reach all that it allows, unless the ms_tls_ options
make it require a certificate, or ms_router_require_key a key.
The other ms_router_ options size its pool and each source's share of it.`,
		Example: `  msgrctl router --listen :7000 --allow 10.1.0.0/16:6800-7300 \
      --next-stack rdma --set ms_router_peer_buffer_credits=32`,
		Args: needArgs(0, 0),
	}
	var sources config.Sources
	flags := cmd.Flags()
	setter := func(option string) func(string) error {
		return func(text string) error {
			sources.Set = append(sources.Set, option+"="+text)
			return nil
		}
	}
	flags.Func("listen", "accept sources at `HOST:PORT`", setter("ms_router_listen"))
	flags.Func("next-stack", "dial destinations on `STACK`, if not on --stack", setter("ms_router_next_type"))
	allow := flags.StringArray("allow", nil, "relay to `CIDR[:PORTS]`; may be repeated")
	sources.AddFlags(flags)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(*allow) > 0 {
			sources.Set = append(sources.Set, "ms_router_allow="+strings.Join(*allow, " "))
		}
		cfg, err := config.Load(sources)
		if err != nil {
			return err
		}
		switch values := cfg.Values(); "" {
		case values["ms_router_listen"]:
			return errors.New("give --listen HOST:PORT, or set ms_router_listen")
		case values["ms_router_allow"]:
			return errors.New("the allow-list is empty; name the destinations with --allow CIDR[:PORTS], or set ms_router_allow")
		}
		log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
		router, err := cfg.StartRouter(cmd.Context(), log)
		if err != nil {
			return err
		}
		defer hangup.Reload(log, router.ReloadKeyring)()
		if _, err = fmt.Fprintf(cmd.OutOrStdout(), "listening on %s\n", router.Addr()); err == nil {
			<-cmd.Context().Done()
		}
		return errors.Join(err, router.Close())
	}
	return cmd
}
