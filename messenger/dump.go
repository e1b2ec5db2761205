package messenger

import (
	"cmp"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/stack"
)

// A Dump is the state of a Messenger, as `messenger dump` shows it.
type Dump struct {
	Name              string     `json:"name"`
	Listeners         []string   `json:"listeners"`
	PendingHandshakes int        `json:"pending_handshakes"`
	FaultInjection    string     `json:"fault_injection"` // what is injected; empty if nothing is
	Conns             []ConnDump `json:"connections"`     // by address
}

// A ConnDump is the state of one Conn.
type ConnDump struct {
	Addr     string `json:"addr"` // of the latest socket
	Name     string `json:"name"`
	Peer     Peer   `json:"peer"`
	State    string `json:"state"` // "open", "reconnecting", "standby" (the peer must redial) or "closing"
	Lossless bool   `json:"lossless"`
	Mode     Mode   `json:"mode"`
	DataCRC  bool   `json:"data_crc"` // the Data of the messages that we send has a checksum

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

	OldestCallSeconds float64 `json:"oldest_call_seconds"`
	Replies           uint64  `json:"replies"`       // to our calls, so far
	ReplySeconds      float64 `json:"reply_seconds"` // that those calls took together
	CallTimeouts      uint64  `json:"call_timeouts"`
	RequestsHeld      int     `json:"requests_held"` // retained or with package rpc, and not replied to

	InboxMessages      int     `json:"inbox_messages"`
	InboxBytes         int     `json:"inbox_bytes"` // with the messages being read or handled
	InboxOldestSeconds float64 `json:"inbox_oldest_seconds"`
	ReadPaused         bool    `json:"read_paused"`   // the peer is held back for want of room
	MissingBytes       int     `json:"missing_bytes"` // of the messages that have begun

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
	listening := m.connector.Listening()
	dump := Dump{Name: m.options.Name, Listeners: listening.Addrs, PendingHandshakes: listening.Handshakes, FaultInjection: m.injected(), Conns: []ConnDump{}}
	for _, c := range m.allConns() {
		dump.Conns = append(dump.Conns, c.Dump())
	}
	slices.SortFunc(dump.Conns, func(a, b ConnDump) int { return cmp.Compare(a.Addr, b.Addr) })
	return dump
}

// Dump returns the state of the Conn. It answers while traffic is stuck.
func (c *Conn) Dump() ConnDump {
	var s health.Snapshot
	var oldestCall time.Duration
	now := c.m.clock.Now()
	held := c.heldRequests(now)
	c.mu.Lock()
	if call := c.in.Calls.Oldest(now); call != nil {
		oldestCall = call.Began
	}
	c.observeLocked(&s, now)
	l, addr, status, monitor, sends := c.link, c.remoteAddr, c.statusLocked(), c.health, c.out.Stats()
	calls, timeouts, running := c.in.Calls.Len(), c.in.Calls.Timeouts, c.in.Busy
	c.mu.Unlock()

	age := func(since time.Duration) float64 { return clock.Age(now, since).Seconds() }
	d := ConnDump{
		Addr: addr.String(), Name: c.peer.String(), Peer: c.peer, State: c.state(status), Lossless: c.lossless, Mode: ModeCRC, DataCRC: c.sumsData.Load(),
		Sent: sends.Queued, Received: s.Messages, QueuedBytes: s.Unwritten, UnackedMessages: s.Unacked,
		OldestSeconds: age(s.OldestSend), Waiters: s.Waiters, Calls: calls,
		OldestCallSeconds: age(oldestCall), Replies: s.Replies, ReplySeconds: s.ReplyTime.Seconds(), CallTimeouts: timeouts, RequestsHeld: s.Kept.Count + held.Count,
		InboxMessages: s.Waiting, InboxBytes: s.Held, InboxOldestSeconds: age(s.OldestArrival),
		ReadPaused: s.Paused || s.WindowClosed, MissingBytes: s.Missing,
		HandlerRunning: running, HandlerMessageType: s.HandlerType, HandlerSeconds: age(s.HandlerSince),
		LastHeardSeconds: monitor.Silence(now).Seconds(), Reconnects: monitor.Reconnects,
		LastFault: monitor.FaultText(), LastFaultSeconds: age(monitor.FaultAt),
	}
	if c.lossless {
		d.UnackedBytes = sends.Bytes
	}
	if c.secure.Load() {
		d.Mode = ModeSecure
	}
	if l != nil {
		d.Socket = l.Socket.Status()
	}
	return d
}

func (c *Conn) state(status connect.Status) string {
	switch {
	case status.Ended:
		return "closing"
	case status.Linked:
		return "open"
	case c.peer.Dialed || c.lossless && c.session.Redialing():
		return "reconnecting"
	}
	return "standby"
}
