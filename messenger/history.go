package messenger

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/internal/stalllog"
	"github.com/asyncmsgr/msgr/stack"
)

// An Incident is one entry in a Messenger's history: a failure, a stall, or a change of options.
type Incident struct {
	Time time.Time `json:"time"`

	// Kind is "stall", "stall_ended", "fault" (a socket failed), "refusal" (a
	// handshake or a dial failed), "session_lost" or "option".
	Kind string `json:"kind"`

	Peer   string `json:"peer"`   // the peer's address; empty if no single peer was involved
	Name   string `json:"name"`   // the peer's name, if known
	Detail string `json:"detail"` // for people to read; do not parse it
}

const (
	kindStall, kindStallEnded = "stall", "stall_ended"
	kindFault, kindRefusal    = "fault", "refusal"
	kindLost, kindOption      = "session_lost", "option"
)

// History returns the most recent Incidents, up to 128 of each kind, oldest first.
func (m *Messenger) History() []Incident {
	incidents := []Incident{}
	for _, i := range m.incidents.All() {
		incidents = append(incidents, Incident(i))
	}
	return incidents
}

func (m *Messenger) newStallLog() *stalllog.Log {
	return &stalllog.Log{
		Began: func(f stack.Finding) {
			m.incidents.Add(kindStall, f.Peer, "", fmt.Sprintf("%s: %s", f.Cause, f.Detail))
		},
		Ended: func(f stack.Finding, since time.Time, lasted time.Duration) bool {
			how, lost := "cleared", m.incidents.Has(kindLost, f.Peer, since) || m.incidents.Has(kindFault, f.Peer, since)
			if lost {
				how = "ended with its socket or session"
			}
			m.incidents.Add(kindStallEnded, f.Peer, "", fmt.Sprintf("%s %s after %v. Last seen: %s", f.Cause, how, lasted, f.Detail))
			return lost
		},
	}
}

// noteEndLocked records a Conn that ended without either side closing it, and what was lost.
func (c *Conn) noteEndLocked(cause error) {
	undelivered, calls := c.out.Stats().Messages, c.in.Calls.Len()
	chosen := cause == errClosedHere || cause == errMessengerClosed || cause == ErrPeerClosed //nolint:errorlint // a close for a reason wraps it
	if chosen || !c.lossless && undelivered+calls == 0 && !errors.Is(cause, ErrStalled) {
		return
	}
	m, addr := c.m, c.remoteAddr.String()
	m.counters.lost.Inc()
	m.incidents.Add(kindLost, addr, c.peer.String(), fmt.Sprintf("%v. Lost: %s that may not have arrived, and %s.",
		cause, english.Plural(undelivered, "undelivered message", ""), english.Plural(calls, "open call", "")))
	m.tasks.Go(func() {
		m.warn(kindLost, "session lost", "peer", addr, "name", c.peer.String(), "undelivered", undelivered, "calls", calls, "error", cause)
	})
}
