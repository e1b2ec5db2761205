// Package stalllog turns periodic diagnoses into log lines. It compares each list of
// findings with the earlier ones, and logs once when a stall begins and once when it
// clears.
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
type Log struct {
	// Began and Ended, if set, are called along with each log line. Ended reports
	// whether the stall ended only because its connection closed after since.
	Began func(f stack.Finding)
	Ended func(f stack.Finding, since time.Time, lasted time.Duration) (withConn bool)

	stalls map[stallKey]stallRecord
}

type stallKey struct {
	cause stack.Cause
	peer  string
}

type stallRecord struct {
	began, seen time.Time
	last        stack.Finding
}

// Update takes all the findings of this moment. Call it at least once a second.
func (s *Log) Update(log *slog.Logger, findings []stack.Finding) {
	now := time.Now()
	if s.stalls == nil {
		s.stalls = make(map[stallKey]stallRecord)
	}
	for _, f := range findings {
		key := stallKey{f.Cause, f.Peer}
		if f.Cause == stack.HandshakesPending {
			key.peer = "" // the oldest keeps changing
		}
		record, known := s.stalls[key]
		if !known {
			if len(s.stalls) >= mostLoggedStalls {
				continue
			}
			record.began = now.Add(-time.Duration(f.AgeSeconds * float64(time.Second)))
			log.Warn("traffic stalled", "cause", f.Cause, "peer", f.Peer, "detail", f.Detail, "advice", f.Advice)
			if s.Began != nil {
				s.Began(f)
			}
		}
		record.seen, record.last = now, f
		s.stalls[key] = record
	}
	for key, record := range s.stalls {
		if now.Sub(record.seen) >= clearedAfter {
			delete(s.stalls, key)
			how, lasted := "stall cleared", record.seen.Sub(record.began).Round(100*time.Millisecond)
			if s.Ended != nil && s.Ended(record.last, record.seen, lasted) {
				how = "stall ended with its socket or session"
			}
			log.Warn(how, "cause", key.cause, "peer", key.peer, "lasted", lasted)
		}
	}
}
