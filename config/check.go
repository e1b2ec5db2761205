package config

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
)

// Check starts all that the options describe, and closes it again. It returns
// what would stop a real start, and logs what that would log. logger may be nil.
//
// It is safe beside a running service, because it listens on free ports and on
// an admin socket of another name. So it does not find that either is in use.
func (c *Config) Check(ctx context.Context, logger *slog.Logger) error {
	trial, s := *c, *c.settings
	trial.settings = &s
	s.metricsListen, s.routerListen = anyPort(s.metricsListen), anyPort(s.routerListen)
	if s.adminSocket != "" {
		if info, err := os.Lstat(s.adminSocket); err == nil && info.Mode().Type() != fs.ModeSocket {
			return fmt.Errorf("config: admin_socket: %s is not a socket; move it or choose another path", s.adminSocket)
		}
		s.adminSocket = siblingPath(s.adminSocket)
	}
	if s.monHost != "" || s.monHostOverride != "" {
		if _, err := c.Monitors(); err != nil {
			cmp.Or(logger, slog.Default()).Warn("no monitor can be dialled", "error", err)
		}
	}

	if s.routerListen != "" {
		r, err := trial.StartRouter(ctx, logger)
		if err != nil {
			return err
		}
		if err := r.Close(); err != nil || s.listenAddr() == "" {
			return err
		}
	}
	service, err := trial.Start(Program{Logger: logger})
	if err != nil {
		return err
	}
	if addr := s.listenAddr(); anyPort(addr) != "" {
		_, err = service.Messenger.Listen(ctx, anyPort(addr))
	}
	return errors.Join(err, service.Close())
}

// anyPort returns "" for what is not HOST:PORT.
func anyPort(addr string) string {
	host, _, err := net.SplitHostPort(addr)
	if err != nil {
		return ""
	}
	return net.JoinHostPort(host, "0")
}

// siblingPath has the folder and the length of path, so that it fails where path would.
func siblingPath(path string) string {
	dir, name := filepath.Split(path)
	other := name
	for other == name && name != "" {
		random := rand.Text()
		n := min(len(name), len(random))
		other = random[:n] + name[n:]
	}
	return dir + other
}
