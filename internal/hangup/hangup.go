// Package hangup reloads a program's keyring on SIGHUP. It is for the commands only:
// the library never installs signal handlers.
package hangup

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"
)

// Reload calls reload at each SIGHUP, and logs the outcome, until stop is called.
func Reload(log *slog.Logger, reload func() error) (stop func()) {
	signals, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, syscall.SIGHUP)
	go func() {
		defer close(done)
		for range signals {
			if err := reload(); err != nil {
				log.Error("SIGHUP changed nothing", "error", err)
			} else {
				log.Info("reloaded the keyring")
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
		<-done
	}
}
