// Package ratelog limits the rate of warnings that a peer can trigger, so that it
// cannot flood the log. Each kind of warning is logged at most once per [Interval],
// with a count of those suppressed.
package ratelog

import (
	"log/slog"
	"sync"
	"time"
)

// Interval is the least time between two lines of one kind.
const Interval = 5 * time.Second

// A Limiter passes one line of each kind per Interval. The zero Limiter is ready.
type Limiter struct {
	mu    sync.Mutex
	kinds map[string]history
}

type history struct {
	logged     time.Time
	suppressed int
}

// Warn logs a line, with the number left out since the last of its kind.
// The kinds must be a fixed set: never take one from a peer.
func (l *Limiter) Warn(log *slog.Logger, kind, msg string, attrs ...any) {
	l.mu.Lock()
	past, seen := l.kinds[kind]
	if seen && time.Since(past.logged) < Interval {
		past.suppressed++
		l.kinds[kind] = past
		l.mu.Unlock()
		return
	}
	if l.kinds == nil {
		l.kinds = make(map[string]history)
	}
	l.kinds[kind] = history{logged: time.Now()}
	l.mu.Unlock()
	if past.suppressed > 0 {
		attrs = append(attrs, "suppressed", past.suppressed)
	}
	log.Warn(msg, attrs...)
}
