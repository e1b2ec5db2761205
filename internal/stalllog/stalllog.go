// Package stalllog turns repeated diagnoses into few log lines.
package stalllog

import (
	"log/slog"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	// When thousands of peers stall together, the first few tell the story.
	mostLoggedStalls = 32

	// A stall must stay away this long to have cleared, or one that comes and
	// goes would fill the log.
	clearedAfter = 2 * time.Second
)

// A Log writes one line when a stall is found, and one when it has cleared.
// It is for one goroutine.
type Log map[stallKey]stallRecord

type stallKey struct {
	cause stack.Cause
	peer  string
}

type stallRecord struct{ began, seen time.Time }

// Update takes all the findings of this moment. Call it at least once a second.
func (s Log) Update(log *slog.Logger, findings []stack.Finding) {
	now := time.Now()
	for _, f := range findings {
		key := stallKey{f.Cause, f.Peer}
		if f.Cause == stack.HandshakesPending {
			key.peer = "" // the oldest keeps changing
		}
		record, known := s[key]
		if !known {
			if len(s) >= mostLoggedStalls {
				continue
			}
			record.began = now.Add(-time.Duration(f.AgeSeconds * float64(time.Second)))
			log.Warn("traffic stalled", "cause", f.Cause, "peer", f.Peer, "detail", f.Detail, "advice", f.Advice)
		}
		record.seen = now
		s[key] = record
	}
	for key, record := range s {
		if now.Sub(record.seen) >= clearedAfter {
			delete(s, key)
			log.Warn("stall cleared", "cause", key.cause, "peer", key.peer, "lasted", record.seen.Sub(record.began).Round(100*time.Millisecond))
		}
	}
}
