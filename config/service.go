package config

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

// A Program holds the parts of a [Service] that come from code instead of
// configuration. All fields are optional.
type Program struct {
	// These are passed on to [messenger.Options]. In each Policy returned, limits and
	// timeouts that are zero are replaced by the configured values.
	Handler  messenger.Handler
	OnEvent  func(context.Context, *messenger.Conn, messenger.Event)
	Policy   func(messenger.Peer) messenger.Policy
	Admit    func(messenger.Peer) error
	Findings func() []stack.Finding

	// NewMessenger, if set, is called instead of [messenger.New]. It is for libraries
	// that create and own their Messenger, as package rpc does. It returns the
	// Messenger and its owner; [Service.Close] closes the owner, which must close the
	// Messenger.
	NewMessenger func(messenger.Options) (m *messenger.Messenger, layer io.Closer, err error)

	// Commands are added to the admin socket.
	Commands []admin.Command

	// Counters is where the Service publishes its counters. It defaults to a new Registry.
	Counters *perfcounters.Registry

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// A Service is a running Messenger together with its stack, its counters and, if
// configured, its admin socket and /metrics endpoint. The Service owns them all; close
// them with [Service.Close].
type Service struct {
	Messenger *messenger.Messenger
	Stack     stack.Stack
	Counters  *perfcounters.Registry

	listenAddr string
	parts      parts
	keys       reloader
	attached   attachedSet
}

// Start creates a Service, which the caller must close. The Service can dial at once,
// but accepts no connections until [Service.Listen] or its Messenger's Listen is
// called.
func (c *Config) Start(p Program) (*Service, error) {
	s := &Service{Counters: cmp.Or(p.Counters, new(perfcounters.Registry)), listenAddr: c.settings.listenAddr()}
	if err := s.start(c, p); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) start(c *Config, p Program) error {
	o, err := c.MessengerOptions()
	if err != nil {
		return err
	}
	l, err := c.newLayers(o.Security.Keyring, s.Counters, p.Logger)
	if err != nil {
		return err
	}
	s.Stack = l.top
	s.parts.add(s.Stack)

	o.Stack, o.Handler, o.OnEvent, o.Counters, o.Logger = s.Stack, p.Handler, p.OnEvent, s.Counters, p.Logger
	if o.Admit, o.Findings = p.Admit, p.Findings; p.Policy != nil {
		o.Policy = func(peer messenger.Peer) messenger.Policy { return c.settings.withLimits(p.Policy(peer)) }
	}
	var layer io.Closer
	if p.NewMessenger != nil {
		s.Messenger, layer, err = p.NewMessenger(o)
	} else {
		s.Messenger, err = messenger.New(o)
		layer = s.Messenger
	}
	if err != nil {
		return err
	}
	s.parts.add(layer)
	c.warnOfService(cmp.Or(p.Logger, slog.Default()), o.Security.Keyring)
	if s.keys.config = c; o.Security.Keyring != nil {
		s.keys.take = func(keyring *cephx.Keyring) error {
			if err := s.Messenger.SetKeyring(keyring); err != nil {
				return err
			}
			return errors.Join(s.attached.setKeyring(keyring), l.showRouters(keyring))
		}
	}

	commands := slices.Concat([]admin.Command{dumpCommand(s.dump, l.direct)}, unlessOwn(append(historyCommands(s), s.keys.command()), p.Commands), configCommands(c, s.Messenger), p.Commands)
	return s.parts.publish(c, s.Counters, s.diagnose, commands, p.Logger)
}

// Listen starts accepting connections on public_bind_addr, or on public_addr if that
// is not set, and returns the bound address. It fails if neither is set. ctx limits
// only the call.
func (s *Service) Listen(ctx context.Context) (net.Addr, error) {
	if s.listenAddr == "" {
		return nil, errors.New("config: public_addr is not set; give the HOST:PORT to listen on")
	}
	return s.Messenger.Listen(ctx, s.listenAddr)
}

// ReloadKeyring reads the keyring again and applies it with
// [messenger.Messenger.SetKeyring], like the admin command "keyring reload". On error
// the old keys stay in use. It fails if the Service was started without a keyring.
func (s *Service) ReloadKeyring() error {
	_, err := s.keys.reload()
	return err
}

// MetricsAddr returns the address that serves /metrics, or nil if metrics_listen is not set.
func (s *Service) MetricsAddr() net.Addr { return s.parts.metricsAddr }

// Close closes everything that Start opened. To deliver queued messages, call the
// Messenger's Shutdown first. Close may be called more than once. It waits for running
// admin commands, so a command must call it from another goroutine.
func (s *Service) Close() error { return s.parts.close() }
