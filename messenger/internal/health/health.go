// Package health judges a Conn from periodic snapshots: which timeout has expired, when a
// keepalive is due, and why traffic has stalled.
//
// The data path only increments counts. A [Monitor] compares them from one [Snapshot] to
// the next, and remembers when each last changed. The Conn's lock guards the Monitor.
// Findings are formatted from a [Report], a copy, after unlocking.
package health

import (
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

const (
	// Interval is the time between two looks at a Conn.
	Interval = 250 * time.Millisecond

	// StallAge is how long a stall lasts before it is reported.
	StallAge = time.Second

	// KeepalivesMissed is how many Keepalives of silence end a socket.
	KeepalivesMissed = 3

	// A peer that has not answered our messages for this long is probed,
	// which tells a frozen process from one that has nothing to say.
	probeAfter = 750 * time.Millisecond

	// A partial message must grow by this much to count as progress, so a peer cannot hold
	// memory by trickling bytes.
	leastProgress = 4 << 10
)

// Limits are a Conn's timeouts.
type Limits struct{ Stall, Keepalive, Session time.Duration }

// A Snapshot is a Conn at one moment.
type Snapshot struct {
	Now             time.Duration
	Limits          Limits
	Ended, Lossless bool
	Linked          bool // the counts of the socket are zero without one

	// What was read. Answers are the frames other than messages and keepalives.
	Bytes, Frames, Answers uint64
	Messages               uint64 // whole ones
	FrameMissing, Missing  int    // of the frame under way; of all that the peer could be sending
	Paused                 bool   // we do not read
	WindowClosed, Starved  bool   // the peer has no credit; the reason is that the shared budget is full

	// What is to be written.
	Numbered, Writes, BlockedWrites   uint64
	Blocked, WriteFailed, NeedsCredit bool
	Unwritten, Unacked, Waiters       int
	OldestSend                        time.Duration

	// The handler.
	Handled                        uint64
	HandlerSince, OldestArrival    time.Duration
	HandlerArrived                 time.Duration // when its message arrived
	HandlerType                    uint16
	HandlerWaits, PeerHandlerWaits bool // our handler, and the peer's, is blocked on this Conn
	Waiting, Held                  int
	SendStarved                    bool // a sender waits for the shared budget

	// Calls to the peer, and its requests that the application keeps. The oldest
	// of each is set only once it has waited for StallAge.
	Calls, Kept Pending
	Replies     uint64
	ReplyTime   time.Duration // of those together
}

// Pending is some calls or requests that have no answer yet.
type Pending struct {
	Count  int
	Since  time.Duration // when the oldest began, or 0
	Type   uint16        // the oldest one's message type
	Method string        // or its method, if package rpc holds it
}

// A mark remembers when a count last moved.
type mark struct {
	count uint64
	since time.Duration
}

func (k *mark) observe(count uint64, now time.Duration) (moved bool) {
	if moved = count != k.count; moved {
		*k = mark{count, now}
	}
	return moved
}

// observeWhile is observe for a count that need move only while something waits.
func (k *mark) observeWhile(waits bool, count uint64, now time.Duration) {
	if k.observe(count, now); !waits {
		k.since = now
	}
}

func (k *mark) age(now time.Duration) time.Duration { return now - k.since }

// A Monitor is what is known of a Conn over time.
type Monitor struct {
	heard    mark // any sign of life
	answered mark // signs that the peer reads us
	received mark // messages, or parts of one
	sent     mark // the same
	wrote    mark
	draining mark // a write that is blocked
	credited mark // a message that waits for the peer's window
	message  mark // a message that is arriving
	movement mark // anything that could end a wait of the two handlers for each other
	replied  mark // to our calls
	progress uint64

	replyTime, latency time.Duration // total latency of all replies; mean latency of the latest ones
	loss               loss

	// Each is when the state began, or 0.
	starved, sendStarved, writeFailed, failedReading time.Duration

	// Only a write that was seen to wait shows, by ending, that the peer reads.
	// On a socket that cannot tell whether it would wait, all count as blocked.
	sawBlocked bool
	waitsEnded uint64
	lastWrites uint64

	woke time.Duration // when the Conn's last rest ended

	restarted  time.Duration // time spent in the queue before this is not blamed on the peer
	probed     time.Duration // the last probe
	unanswered time.Duration // the first probe since the peer last answered; else 0
	probedSent uint64        // frames numbered before the last probe

	Lost       time.Duration // when the last socket was lost
	Reconnects int
	Fault      error
	FaultAt    time.Duration
}

// Restart forgets all silence so far.
func (h *Monitor) Restart(now time.Duration) {
	for _, k := range []*mark{&h.heard, &h.answered, &h.wrote, &h.draining, &h.credited, &h.message, &h.movement} {
		k.since = now
	}
	h.loss = loss{}
	h.restarted, h.probed, h.unanswered, h.writeFailed, h.failedReading = now, now, 0, 0, 0
}

// NoteFault records why a socket failed, or none could be had.
func (h *Monitor) NoteFault(err error, now time.Duration) { h.Fault, h.FaultAt = err, now }

// Silence returns for how long there has been no sign of life.
func (h *Monitor) Silence(now time.Duration) time.Duration { return clock.Age(now, h.heard.since) }

// Resting reports whether nothing has been written for a while.
func (h *Monitor) Resting(now time.Duration) bool { return h.wrote.age(now) >= StallAge }

// Moving reports whether messages have come or gone lately.
func (h *Monitor) Moving(now time.Duration) bool {
	return h.received.since != 0 && h.received.age(now) < StallAge || h.sent.since != 0 && h.sent.age(now) < StallAge
}

// Observe brings the Monitor up to date.
func (h *Monitor) Observe(s *Snapshot) {
	now := s.Now
	if n := s.Replies - h.replied.count; h.replied.observe(s.Replies, now) {
		h.replyTime, h.latency = s.ReplyTime, (s.ReplyTime-h.replyTime)/time.Duration(n)
	}
	h.sendStarved = began(h.sendStarved, s.SendStarved, now)
	if !s.Linked {
		return
	}
	for _, k := range [...]*mark{&h.draining, &h.credited, &h.message, &h.movement} {
		k.since = max(k.since, h.woke) // nothing waited before
	}
	if h.sawBlocked && s.BlockedWrites != h.lastWrites {
		h.waitsEnded++
	}
	h.sawBlocked, h.lastWrites = s.Blocked, s.BlockedWrites
	h.heard.observe(s.Bytes+h.waitsEnded, now)
	h.received.observe(s.Frames<<32+uint64(s.FrameMissing), now)
	if h.answered.observe((s.Frames+s.Answers+h.waitsEnded)<<32+uint64(s.FrameMissing), now) {
		h.unanswered = 0
	}
	h.sent.observe(s.Numbered, now)
	h.wrote.observe(s.Writes, now)
	h.draining.observeWhile(s.Blocked, s.BlockedWrites+s.Writes, now)
	h.credited.observeWhile(s.NeedsCredit, s.Numbered, now)
	h.observeMessage(s)
	eachWaits := s.HandlerWaits && (s.Paused || s.WindowClosed && s.PeerHandlerWaits)
	h.movement.observeWhile(eachWaits, s.Handled+s.Frames+h.waitsEnded, now)

	h.starved = began(h.starved, s.Starved, now)
	h.writeFailed = began(h.writeFailed, s.WriteFailed, now)
	h.failedReading = began(h.failedReading, s.WriteFailed && !s.Paused, now)
	if s.Paused { // we cannot blame the peer for what we do not read
		h.heard.since, h.message.since, h.unanswered = now, now, 0
	}
}

func (h *Monitor) observeMessage(s *Snapshot) {
	moves := s.Messages
	if s.FrameMissing == 0 {
		moves += h.waitsEnded // the credit for the next fragment may be behind those writes
	}
	if h.message.observe(moves, s.Now) || s.Missing == 0 || s.Bytes-h.progress >= leastProgress {
		h.message.since, h.progress = s.Now, s.Bytes
	}
}

func began(since time.Duration, holds bool, now time.Duration) time.Duration {
	switch {
	case !holds:
		return 0
	case since == 0:
		return now
	}
	return since
}
