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

// Check does a dry run: it starts everything that the options describe, and closes it
// again. It returns the error that a real start would, and logs the same warnings.
// logger defaults to [slog.Default].
//
// Check is safe to run beside a live service, because it substitutes free ports and a
// temporary name for the admin socket. For the same reason it cannot tell whether the
// configured ones are in use.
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

// siblingPath returns another path of the same length in the same directory, so that
// creating a socket there fails for the same reasons.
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
