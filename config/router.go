package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/mtls"
	"github.com/asyncmsgr/msgr/stack/router"
)

// A Router is a running [router.Server] together with its stacks and, if configured,
// its admin socket and /metrics endpoint.
type Router struct {
	server *router.Server
	parts  parts
	keys   reloader
}

// StartRouter starts the router that the ms_router_* options describe. The caller must
// close it. ctx limits only the call, and logger defaults to [slog.Default].
//
// The router dials its destinations directly and over a single link: it ignores
// ms_routers and ms_rails.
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
	if o.TLS, o.Keyring, err = c.routerDemands(logger); err != nil {
		return err
	}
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
	if r.keys.config = c; o.Keyring != nil {
		r.keys.take = r.server.SetKeyring
	}

	commands := append(configCommands(c, nil), r.keys.command(), admin.Command{
		Prefix: "router dump", Help: "show the pool, each source's credits, and each stream",
		Run: admin.Snapshot(r.server.Dump),
	})
	return r.parts.publish(c, o.Counters, r.server.Diagnose, commands, logger)
}

// routerDemands returns the credentials that sources must present. A keyring is not
// required of them unless ms_router_require_key is set, since a router often shares
// its file with the services behind it.
func (c *Config) routerDemands(logger *slog.Logger) (tls *mtls.Credentials, keyring *cephx.Keyring, err error) {
	s := c.settings
	if tls, err = s.loadTLS(logger); err != nil {
		return nil, nil, err
	}
	if !s.routerNeedsKey {
		if tls == nil && s.allowsCephx() && !c.isGiven("ms_router_require_key") {
			cmp.Or(logger, slog.Default()).Warn("this router serves anyone who reaches it, although cephx is configured",
				"advice", "set ms_router_require_key to true, or to false if that is meant")
		}
		return tls, nil, nil
	}
	if keyring, err = c.loadKeyring(); err != nil {
		return nil, nil, fmt.Errorf("config: %w", err)
	} else if keyring == nil {
		return nil, nil, errors.New("config: ms_router_require_key needs a keyring, and auth_service_required = cephx")
	}
	return tls, keyring, nil
}

// ReloadKeyring reads the keyring again and applies it with
// [router.Server.SetKeyring], like the admin command "keyring reload". On error the
// old keys stay in use. It fails if the Router was started without requiring keys.
func (r *Router) ReloadKeyring() error {
	_, err := r.keys.reload()
	return err
}

// Addr returns the address that the Router listens on.
func (r *Router) Addr() net.Addr { return r.server.Addr() }

// Close closes every stream and everything else that StartRouter opened. It may be
// called more than once.
func (r *Router) Close() error { return r.parts.close() }
