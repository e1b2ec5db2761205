package messenger

import (
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/internal/stalllog"
	"github.com/asyncmsgr/msgr/stack"
)

// An Incident is something that went wrong, or was changed.
type Incident struct {
	Time time.Time `json:"time"`

	// Kind is "stall", "stall_ended", "fault" (a socket failed), "refusal" (a
	// handshake or a dial failed), "session_lost" or "option".
	Kind string `json:"kind"`

	Peer   string `json:"peer"` // its address; empty if no one peer was involved
	Name   string `json:"name"` // the peer's, if it is known
	Detail string `json:"detail"`
}

const (
	kindStall, kindStallEnded = "stall", "stall_ended"
	kindFault, kindRefusal    = "fault", "refusal"
	kindLost, kindOption      = "session_lost", "option"
)

// History returns the last 128 Incidents of each kind, oldest first.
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

// noteEndLocked records the end of a Conn that neither side chose, with what is lost.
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
