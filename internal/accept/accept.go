// Package accept is the accept loop that the listeners share. It survives temporary
// errors, such as running out of file descriptors, by backing off, and logs each
// episode once.
package accept

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

const (
	firstPause   = 5 * time.Millisecond
	longestPause = 250 * time.Millisecond

	// At the descriptor limit, successes and failures alternate. They are
	// one episode until accepting has worked for this long.
	calm = 5 * time.Second
)

// A Listener is a net.Listener or a stack.Listener.
type Listener[C any] interface {
	Accept() (C, error)
	Addr() net.Addr
}

// Loop passes each accepted connection to serve, which must not block, until
// l is closed. After a failure it backs off, and it logs once per episode.
func Loop[C any](l Listener[C], log *slog.Logger, serve func(C)) {
	var lastFailure time.Time
	pause := firstPause
	for {
		c, err := l.Accept()
		if err == nil {
			pause = firstPause
			serve(c)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if lastFailure.IsZero() || time.Since(lastFailure) > calm {
			log.Error("cannot accept connections; retrying until it works",
				"listener", l.Addr().String(), "error", err,
				"advice", "if descriptors ran out, raise ulimit -n")
		}
		lastFailure = time.Now()
		time.Sleep(pause)
		pause = min(2*pause, longestPause)
	}
}
