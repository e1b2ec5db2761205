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

// A Dump is a snapshot of a Messenger. Its JSON form is the output of the admin command
// "messenger dump".
type Dump struct {
	Name              string     `json:"name"`
	Listeners         []string   `json:"listeners"`          // bound addresses
	PendingHandshakes int        `json:"pending_handshakes"` // accepted sockets still in their handshake
	FaultInjection    string     `json:"fault_injection"`    // describes the active Faults; empty if there are none
	Conns             []ConnDump `json:"connections"`        // sorted by Addr
}

// A ConnDump is a snapshot of one Conn. An age in seconds is 0 if there is nothing to measure.
type ConnDump struct {
	Addr     string `json:"addr"` // remote address of the most recent socket
	Name     string `json:"name"`
	Peer     Peer   `json:"peer"`
	State    string `json:"state"` // "open", "reconnecting", "standby" (the peer must redial) or "closing"
	Lossless bool   `json:"lossless"`
	Mode     Mode   `json:"mode"`
	DataCRC  bool   `json:"data_crc"` // whether the Data that we send is checksummed

	// Socket is the transport's state, such as TCP_INFO or RDMA credits. It is zero while
	// there is no socket.
	Socket stack.Status `json:"socket"`

	Sent     uint64 `json:"sent_messages"`     // messages queued for sending so far
	Received uint64 `json:"received_messages"` // messages received so far

	QueuedBytes     int     `json:"queued_bytes"`           // not yet written to the socket
	UnackedMessages int     `json:"unacked_messages"`       // kept for replay; 0 on a lossy Conn
	UnackedBytes    int     `json:"unacked_bytes"`          // likewise
	OldestSeconds   float64 `json:"oldest_message_seconds"` // age of the oldest queued or unacknowledged message
	Waiters         int     `json:"waiters"`                // goroutines blocked in Send, Call or Flush
	Calls           int     `json:"calls"`                  // our calls that await a reply

	OldestCallSeconds float64 `json:"oldest_call_seconds"` // age of the oldest of those calls
	Replies           uint64  `json:"replies"`             // replies received so far
	ReplySeconds      float64 `json:"reply_seconds"`       // total latency of the answered calls; divide by Replies for the mean
	CallTimeouts      uint64  `json:"call_timeouts"`       // calls whose deadline passed before the reply
	RequestsHeld      int     `json:"requests_held"`       // unanswered requests that are retained, or running in package rpc

	InboxMessages      int     `json:"inbox_messages"`       // waiting for the Handler
	InboxBytes         int     `json:"inbox_bytes"`          // also counts messages being read or handled
	InboxOldestSeconds float64 `json:"inbox_oldest_seconds"` // age of the oldest waiting message
	ReadPaused         bool    `json:"read_paused"`          // flow control is blocking the peer
	MissingBytes       int     `json:"missing_bytes"`        // still to come of partly received messages

	HandlerRunning     bool    `json:"handler_running"`
	HandlerMessageType uint16  `json:"handler_message_type"` // Type of the message being handled
	HandlerSeconds     float64 `json:"handler_seconds"`      // time spent on it so far

	LastHeardSeconds float64 `json:"last_heard_seconds"` // since the peer's last sign of life
	Reconnects       int     `json:"reconnects"`
	LastFault        string  `json:"last_fault"`         // the last socket or redial error, if any
	LastFaultSeconds float64 `json:"last_fault_seconds"` // since that error
}

// Dump returns a snapshot of the Messenger and all its Conns. It does not wait for the
// network or the Handler, so it works while traffic is stalled.
func (m *Messenger) Dump() Dump {
	listening := m.connector.Listening()
	dump := Dump{Name: m.options.Name, Listeners: listening.Addrs, PendingHandshakes: listening.Handshakes, FaultInjection: m.injected(), Conns: []ConnDump{}}
	for _, c := range m.allConns() {
		dump.Conns = append(dump.Conns, c.Dump())
	}
	slices.SortFunc(dump.Conns, func(a, b ConnDump) int { return cmp.Compare(a.Addr, b.Addr) })
	return dump
}

// Dump returns a snapshot of the Conn. It does not wait for the network or the Handler.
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
