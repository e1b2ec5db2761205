// Package logqueue keeps the application's Logger, which may block or call back into the
// Messenger, off the goroutines that move messages and enforce timeouts. Records go into a
// bounded queue, and a separate goroutine passes them on. When the queue is full they are
// dropped, and their number is logged later.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// most is how many records may wait. Further ones are counted, and dropped.
const most = 1024

// A Queue passes records to a Logger in order, on a goroutine that lives while any wait.
type Queue struct {
	to *slog.Logger

	mu      sync.Mutex // guards the rest; no other lock is taken under it
	waiting []entry
	dropped int
	idle    chan struct{} // closed when the goroutine ends; nil while there is none
}

type entry struct {
	record slog.Record
	from   *handler
}

// New returns a Queue, and the Logger that feeds it and never waits.
func New(to *slog.Logger) (*Queue, *slog.Logger) {
	q := &Queue{to: to}
	return q, slog.New(&handler{q, func(h slog.Handler) slog.Handler { return h }})
}

// Flush waits until all is logged, or for limit.
func (q *Queue) Flush(limit time.Duration) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-idle:
	case <-timer.C:
	}
}

func (q *Queue) run() {
	ctx := context.Background()
	for {
		q.mu.Lock()
		batch, dropped := q.waiting, q.dropped
		if q.waiting, q.dropped = nil, 0; len(batch) == 0 {
			close(q.idle)
			q.idle = nil
		}
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, e := range batch {
			if h := e.from.derive(q.to.Handler()); h.Enabled(ctx, e.record.Level) {
				_ = h.Handle(ctx, e.record) // as slog.Logger does
			}
		}
		if dropped > 0 {
			q.to.Warn("log lines were dropped, because the logger did not keep up", "lines", dropped)
		}
	}
}

type handler struct {
	queue  *Queue
	derive func(slog.Handler) slog.Handler // adds the attributes and groups
}

func (*handler) Enabled(context.Context, slog.Level) bool { return true }

func (h *handler) Handle(_ context.Context, r slog.Record) error {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == most {
		q.dropped++
		return nil
	}
	if q.waiting = append(q.waiting, entry{r.Clone(), h}); q.idle == nil {
		q.idle = make(chan struct{})
		go q.run()
	}
	return nil
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &handler{h.queue, func(to slog.Handler) slog.Handler { return h.derive(to).WithAttrs(attrs) }}
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.queue, func(to slog.Handler) slog.Handler { return h.derive(to).WithGroup(name) }}
}
