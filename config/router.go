package config

import (
	"context"
	"errors"
	"log/slog"
	"net"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/router"
)

// A Router is a [router.Server] with its stacks and, where the options ask for
// them, its admin socket and /metrics.
type Router struct {
	server *router.Server
	parts  parts
}

// StartRouter runs the router that the ms_router_ options describe, until the
// caller closes it. ctx bounds the call, and logger may be nil. A router dials
// its destinations directly, whatever ms_routers says.
func (c *Config) StartRouter(ctx context.Context, logger *slog.Logger) (*Router, error) {
	r := new(Router)
	if err := r.start(ctx, c, logger); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Router) start(ctx context.Context, c *Config, logger *slog.Logger) (err error) {
	s := c.settings
	if s.routerListen == "" {
		return errors.New("config: ms_router_listen is not set; give the HOST:PORT to listen on")
	}
	o := s.router
	o.MaxHandshakes, o.HandshakeTimeout = s.messenger.MaxHandshakes, s.messenger.HandshakeTimeout
	o.Counters, o.Logger = new(perfcounters.Registry), logger
	if o.Stack, err = s.newStack(s.stackType, o.Counters, logger); err != nil {
		return err
	}
	r.parts.add(o.Stack)
	if s.nextStackType != "" && s.nextStackType != s.stackType {
		if o.NextStack, err = s.newStack(s.nextStackType, o.Counters, logger); err != nil {
			return err
		}
		r.parts.add(o.NextStack)
	}
	if r.server, err = router.Listen(ctx, s.routerListen, o); err != nil {
		return err
	}
	r.parts.add(r.server)

	commands := append(configCommands(c, nil), admin.Command{
		Prefix: "router dump", Help: "show the pool, each source's credits, and each stream",
		Run: admin.Snapshot(r.server.Dump),
	})
	return r.parts.publish(c, o.Counters, r.server.Diagnose, commands, logger)
}

// Addr returns the address at which the Router accepts sources.
func (r *Router) Addr() net.Addr { return r.server.Addr() }

// Close ends every stream, and all of the Router. It may be called again.
func (r *Router) Close() error { return r.parts.close() }
