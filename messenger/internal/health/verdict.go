package health

import (
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

// A Verdict is a timeout that has passed.
type Verdict int

const (
	// Healthy means none.
	Healthy Verdict = iota
	// Expired means that a session has been without a socket for too long.
	Expired
	// WriteFailed means that a write failed, and the reader has not come to the fault.
	WriteFailed
	// Stalled means that the two handlers wait for each other.
	Stalled
	// StoppedMidMessage means that the peer does not finish a message.
	StoppedMidMessage
	// Silent means that the peer gives no sign of life.
	Silent
)

// Judge returns the timeout that has passed. Observe comes first.
func (h *Monitor) Judge(s *Snapshot) Verdict {
	// A paused reader may never come to the fault, and what it leaves is replayed.
	const longestPausedFault = 5 * time.Second
	now, limits := s.Now, s.Limits
	switch {
	case s.Ended && s.WriteFailed:
		return WriteFailed
	case s.Ended:
		return Healthy
	case !s.Linked && now-h.Lost >= limits.Session:
		return Expired
	case !s.Linked:
		return Healthy
	case clock.Age(now, h.failedReading) >= Interval,
		s.WriteFailed && s.Lossless && clock.Age(now, h.writeFailed) >= min(longestPausedFault, limits.Stall/2):
		return WriteFailed
	case h.movement.age(now) >= limits.Stall:
		return Stalled
	case h.message.age(now) >= limits.Stall:
		return StoppedMidMessage
	case h.heard.age(now) >= KeepalivesMissed*limits.Keepalive && h.unanswered != 0 && now-h.unanswered >= limits.Keepalive:
		return Silent
	}
	return Healthy
}

// Probe reports whether a keepalive is due, and if so takes it as sent.
func (h *Monitor) Probe(s *Snapshot) bool {
	now, interval := s.Now, s.Limits.Keepalive
	sinceProbe := now - h.probed
	var (
		// A peer that we hold back can tell by this that we are slow, not frozen.
		holdingBack = (s.Paused || s.WindowClosed) && sinceProbe >= min(interval, StallAge)
		noAnswer    = !s.Paused && s.Numbered != h.probedSent && h.unanswered == 0 && h.answered.age(now) >= probeAfter
		quiet       = now >= h.nextKeepalive(interval)
	)
	if !holdingBack && !noAnswer && !quiet {
		return false
	}
	if h.probed, h.probedSent = now, s.Numbered; h.unanswered == 0 {
		h.unanswered = now
	}
	return true
}

// nextKeepalive returns when a quiet peer is to be probed. Once keepalives are
// all that flows, every second one will do: Judge waits for three.
func (h *Monitor) nextKeepalive(interval time.Duration) time.Duration {
	quietFrom := max(h.probed, min(h.heard.since, h.wrote.since))
	if h.unanswered == 0 && quietFrom-max(h.received.since, h.sent.since, h.restarted) >= interval/2 {
		return max(quietFrom+interval, min(h.heard.since, h.wrote.since)+2*interval)
	}
	return quietFrom + interval
}

// OwesSign reports whether to send the peer a sign of life unasked. That is needed while
// its data is arriving, since its own keepalive may be queued behind much more.
func (h *Monitor) OwesSign(s *Snapshot) bool {
	if h.received.age(s.Now) > Interval || h.received.since <= h.wrote.since {
		return false
	}
	return s.Missing > 0 || h.wrote.age(s.Now) >= probeAfter
}

// RestEnds returns when the next keepalive is due if the Conn is idle, and otherwise 0.
// The patrol may skip an idle Conn until then, unless it wakes.
func (h *Monitor) RestEnds(s *Snapshot) time.Duration {
	busy := s.Unwritten+s.Unacked+s.Waiters+s.Waiting+s.Held+s.Missing+s.Kept.Count > 0 || h.Losing(s.Now) || s.HandlerSince != 0 || s.OldestSend != 0 ||
		s.Blocked || s.WriteFailed || s.Paused || s.WindowClosed || h.unanswered != 0 || s.Numbered != h.probedSent
	if busy || !s.Linked || s.Ended || !h.Resting(s.Now) || h.heard.age(s.Now) < StallAge {
		return 0
	}
	return h.nextKeepalive(s.Limits.Keepalive)
}

// Wake ends a rest.
func (h *Monitor) Wake(now time.Duration) { h.woke = now }
