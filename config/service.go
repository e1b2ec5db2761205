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

// A Program is the part of a Service that no option can give.
// Every field may be left out.
type Program struct {
	// As in [messenger.Options]. The fields that Policy leaves zero take the
	// configured limits.
	Handler  messenger.Handler
	OnEvent  func(context.Context, *messenger.Conn, messenger.Event)
	Policy   func(messenger.Peer) messenger.Policy
	Admit    func(messenger.Peer) error
	Findings func() []stack.Finding

	// NewMessenger takes the place of [messenger.New], for a layer that makes its
	// own Messenger, as package rpc does. The Service closes that layer.
	NewMessenger func(messenger.Options) (m *messenger.Messenger, layer io.Closer, err error)

	Commands []admin.Command        // added to the admin socket
	Counters *perfcounters.Registry // a new one if nil
	Logger   *slog.Logger           // slog.Default() if nil
}

// A Service is a messenger with its stack and counters and, where the options
// ask for them, its admin socket and /metrics.
type Service struct {
	Messenger *messenger.Messenger
	Stack     stack.Stack
	Counters  *perfcounters.Registry

	listenAddr string
	parts      parts
	keys       reloader
	attached   attachedSet
}

// Start returns a running Service, which the caller must close.
// It accepts no peer before [Service.Listen] or its Messenger's Listen.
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

	commands := slices.Concat([]admin.Command{dumpCommand(s.dump, l.direct)}, unlessOwn(append(historyCommands(s.Messenger), s.keys.command()), p.Commands), configCommands(c, s.Messenger), p.Commands)
	return s.parts.publish(c, s.Counters, s.diagnose, commands, p.Logger)
}

// Listen accepts peers at public_addr, and returns the address in use.
func (s *Service) Listen(ctx context.Context) (net.Addr, error) {
	if s.listenAddr == "" {
		return nil, errors.New("config: public_addr is not set; give the HOST:PORT to listen on")
	}
	return s.Messenger.Listen(ctx, s.listenAddr)
}

// ReloadKeyring reads the keyring again, and gives it to [messenger.Messenger.SetKeyring].
// On an error nothing changes.
func (s *Service) ReloadKeyring() error {
	_, err := s.keys.reload()
	return err
}

// MetricsAddr returns the address that serves /metrics, or nil if there is none.
func (s *Service) MetricsAddr() net.Addr { return s.parts.metricsAddr }

// Close ends all of the Service. To deliver what is queued, call the
// Messenger's Shutdown first. It may be called again. It waits for running
// admin commands, so one of those must call it on another goroutine.
func (s *Service) Close() error { return s.parts.close() }
