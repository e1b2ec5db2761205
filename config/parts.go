package config

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/asyncmsgr/msgr/admin"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/perfcounters/prom"
	"github.com/asyncmsgr/msgr/stack"
)

// parts is what a Service or a Router has opened.
type parts struct {
	opened      []io.Closer
	metricsAddr net.Addr

	closeOnce sync.Once
	closeErr  error
}

func (p *parts) add(c io.Closer) { p.opened = append(p.opened, c) }

// close goes from the last opened to the first.
func (p *parts) close() error {
	p.closeOnce.Do(func() {
		for _, c := range slices.Backward(p.opened) {
			p.closeErr = errors.Join(p.closeErr, c.Close())
		}
	})
	return p.closeErr
}

type diagnosis struct {
	Findings []stack.Finding `json:"findings"`
}

// publish opens /metrics and the admin socket, where c asks for them.
func (p *parts) publish(c *Config, counters *perfcounters.Registry, diagnose func() []stack.Finding, commands []admin.Command, logger *slog.Logger) error {
	s := c.settings
	if s.metricsListen != "" {
		server, err := prom.Listen(s.metricsListen, prom.Options{Counters: counters, Findings: diagnose, Logger: logger})
		if err != nil {
			return fmt.Errorf("config: metrics_listen: %w", err)
		}
		p.add(server)
		p.metricsAddr = server.Addr()
	}
	if s.adminSocket == "" {
		return nil
	}
	o := s.admin
	o.Counters, o.Logger = counters, logger
	o.Commands = append(commands, admin.Command{
		Prefix: "messenger diagnose", Help: "say why traffic has stopped",
		Run: admin.Snapshot(func() diagnosis { return diagnosis{append([]stack.Finding{}, diagnose()...)} }),
	})
	server, err := admin.Listen(s.adminSocket, o)
	if err != nil {
		return fmt.Errorf("config: admin_socket: %w", err)
	}
	p.add(server)
	return nil
}
