package messenger

import (
	"cmp"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A Dump is the state of a Messenger, as `messenger dump` shows it.
type Dump struct {
	Name              string     `json:"name"`
	Listeners         []string   `json:"listeners"`
	PendingHandshakes int        `json:"pending_handshakes"`
	Conns             []ConnDump `json:"connections"` // by address
}

// A ConnDump is the state of one Conn.
type ConnDump struct {
	Addr     string `json:"addr"` // of the latest socket
	Name     string `json:"name"`
	Peer     Peer   `json:"peer"`
	State    string `json:"state"` // "open", "reconnecting", "standby" (the peer must redial) or "closing"
	Lossless bool   `json:"lossless"`
	Mode     Mode   `json:"mode"`

	// Socket has the stack, the provider, TCP_INFO, credits and chunks held.
	// It is zero while there is no socket.
	Socket stack.Status `json:"socket"`

	Sent     uint64 `json:"sent_messages"` // that Send has queued
	Received uint64 `json:"received_messages"`

	QueuedBytes     int     `json:"queued_bytes"` // that the socket has not taken
	UnackedMessages int     `json:"unacked_messages"`
	UnackedBytes    int     `json:"unacked_bytes"`
	OldestSeconds   float64 `json:"oldest_message_seconds"` // of those queued or unacknowledged
	Waiters         int     `json:"waiters"`                // goroutines in Send, Call or Flush
	Calls           int     `json:"calls"`

	InboxMessages      int     `json:"inbox_messages"`
	InboxBytes         int     `json:"inbox_bytes"` // with large messages being read or handled
	InboxOldestSeconds float64 `json:"inbox_oldest_seconds"`
	ReadPaused         bool    `json:"read_paused"`
	MissingBytes       int     `json:"missing_bytes"` // of a frame that has begun

	HandlerRunning     bool    `json:"handler_running"`
	HandlerMessageType uint16  `json:"handler_message_type"`
	HandlerSeconds     float64 `json:"handler_seconds"`

	LastHeardSeconds float64 `json:"last_heard_seconds"`
	Reconnects       int     `json:"reconnects"`
	LastFault        string  `json:"last_fault"`
	LastFaultSeconds float64 `json:"last_fault_seconds"` // ago
}

// Dump returns the state of the Messenger. It answers while traffic is stuck.
func (m *Messenger) Dump() Dump {
	dump := Dump{Name: m.options.Name, Listeners: []string{}, Conns: []ConnDump{}}
	m.mu.Lock()
	for _, l := range m.listeners {
		dump.Listeners = append(dump.Listeners, l.Addr().String())
	}
	dump.PendingHandshakes = m.handshakes.Len()
	m.mu.Unlock()
	for _, c := range m.allConns() {
		dump.Conns = append(dump.Conns, c.Dump())
	}
	slices.SortFunc(dump.Conns, func(a, b ConnDump) int { return cmp.Compare(a.Addr, b.Addr) })
	return dump
}

// Dump returns the state of the Conn. It answers while traffic is stuck.
func (c *Conn) Dump() ConnDump {
	c.mu.Lock()
	now, l := c.m.now(), c.link
	c.observeLocked(now)
	d := ConnDump{
		Addr: c.addrLocked(), Name: c.peer.String(), Peer: c.peer, State: c.stateLocked(), Lossless: c.lossless, Mode: ModeCRC,
		Sent: c.state.Sent, Received: c.state.Received,
		UnackedMessages: c.replay.Len(), UnackedBytes: c.unackedBytes - c.replay.Len()*messageOverhead,
		OldestSeconds: age(now, c.oldestSendLocked()).Seconds(), Waiters: c.waiters, Calls: len(c.calls),
		InboxMessages: c.inbox.messages, InboxBytes: c.inbox.bytes, InboxOldestSeconds: age(now, c.oldestArrivalLocked()).Seconds(),
		HandlerRunning: c.inbox.busy, HandlerMessageType: c.inbox.current, HandlerSeconds: age(now, c.inbox.since).Seconds(),
		LastHeardSeconds: age(now, c.health.heard.since).Seconds(), Reconnects: c.health.reconnects,
		LastFault: c.health.faultText(), LastFaultSeconds: age(now, c.health.faultAt).Seconds(),
	}
	if c.secure.Load() {
		d.Mode = ModeSecure
	}
	if l != nil {
		d.QueuedBytes, d.ReadPaused, d.MissingBytes = l.unwritten, l.paused, l.missing
	}
	c.mu.Unlock()
	if l != nil {
		d.Socket = l.socket.Status()
	}
	return d
}

// age is 0 for a time that is not set.
func age(now, since time.Duration) time.Duration {
	if since == 0 {
		return 0
	}
	return max(now-since, 0)
}

func (c *Conn) addrLocked() string {
	if c.remoteAddr == nil {
		return c.peer.Addr
	}
	return c.remoteAddr.String()
}

func (c *Conn) stateLocked() string {
	switch {
	case c.err != nil:
		return "closing"
	case c.link != nil:
		return "open"
	case c.redialing.stop != nil:
		return "reconnecting"
	}
	return "standby"
}

func (c *Conn) oldestSendLocked() time.Duration {
	switch l := c.link; {
	case c.replay.Len() > 0:
		return c.replay.At(0).queued
	case l != nil && l.inFlight != nil:
		return l.inFlight.queued
	case l != nil && l.pending != nil:
		return l.pending.queued
	}
	return 0
}

func (c *Conn) oldestArrivalLocked() time.Duration {
	if c.inbox.first == nil {
		return 0
	}
	return c.inbox.first.queued
}
