package messenger

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/stalllog"
)

const (
	// The patrol slows down as Conns grow many, to stay a small part of one core.
	patrolInterval = 250 * time.Millisecond
	patrolPerConn  = 25 * time.Microsecond

	// A stall is reported once it has lasted this long.
	stallAge = time.Second

	// A peer that has not answered our messages for this long is probed,
	// which tells a frozen process from one that has nothing to say.
	probeAfter = 750 * time.Millisecond

	keepalivesMissed = 3

	// A frame that gains less than this is dribbling, which is no progress.
	leastProgress = 4 << 10
)

// A mark remembers when a count last moved. The data path only counts; the
// patrol reads the clock.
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

func (k *mark) age(now time.Duration) time.Duration { return now - k.since }

// health is what the patrol knows of a Conn.
type health struct {
	heard      mark // any sign of life
	answered   mark // signs that the peer reads us
	wrote      mark
	draining   mark // the write that is blocked; moves while none is
	frame      mark // the frame under way; moves while there is none
	movement   mark // anything that could end a stall of both directions
	writable   mark // moves until a write fails
	writeAlive mark // the same, and while reading is paused
	missing    int  // when frame last moved

	// Only a write that was seen to wait shows, by ending, that the peer reads.
	// On a socket that cannot tell whether it would wait, all count as blocked.
	sawBlocked bool
	waitsEnded uint64
	lastWrites uint64 // link.blockedWrites at the last look

	restarted  time.Duration // what was queued before it has not waited for the peer
	probed     time.Duration // the last probe
	unanswered time.Duration // the first probe since the peer last answered; else 0
	probedSent uint64        // messages sent before the last probe

	reconnects int
	fault      error
	faultAt    time.Duration
}

// restart forgets all silence so far.
func (h *health) restart(now time.Duration) {
	for _, k := range []*mark{&h.heard, &h.answered, &h.wrote, &h.draining, &h.frame, &h.movement, &h.writable, &h.writeAlive} {
		k.since = now
	}
	h.restarted, h.probed, h.unanswered = now, now, 0
}

func (h *health) noteFault(err error, now time.Duration) { h.fault, h.faultAt = err, now }

func (h *health) faultText() string {
	if h.fault == nil {
		return ""
	}
	return h.fault.Error()
}

// observeLocked brings the marks up to date.
func (c *Conn) observeLocked(now time.Duration) {
	h, l := &c.health, c.link
	if l == nil {
		return
	}
	if h.sawBlocked && l.blockedWrites != h.lastWrites {
		h.waitsEnded++
	}
	h.sawBlocked, h.lastWrites = l.blocked, l.blockedWrites
	frames := l.frames + l.keepalives + l.echoes
	answers := l.frames + l.echoes + h.waitsEnded + uint64(l.missing)
	h.heard.observe(answers+l.keepalives, now)
	if h.answered.observe(answers, now) {
		h.unanswered = 0
	}
	h.wrote.observe(l.writes, now)
	if h.draining.observe(l.blockedWrites+l.writes, now); !l.blocked {
		h.draining.since = now
	}
	if h.frame.observe(frames, now) || l.missing == 0 || l.missing > h.missing || h.missing-l.missing >= leastProgress {
		h.frame.since, h.missing = now, l.missing
	}
	if h.movement.observe(c.inbox.handled+l.frames+h.waitsEnded, now); !l.paused || c.waiters == 0 {
		h.movement.since = now
	}
	if l.writeErr == nil {
		h.writable.since, h.writeAlive.since = now, now
	}
	if l.paused { // we cannot blame the peer for what we do not read
		h.heard.since, h.frame.since, h.writeAlive.since, h.unanswered = now, now, now, 0
	}
}

// patrol enforces the Conns' timeouts, sends keepalives, and logs stalls.
func (m *Messenger) patrol() {
	logged := stalllog.Log{}
	for conns := 0; ; {
		pause := patrolInterval + time.Duration(conns)*patrolPerConn
		due := m.now() + pause
		if sleep(m.ctx, pause, nil) != nil {
			return
		}
		// If our own process was stopped, the peers' silence means nothing.
		late := m.now()-due > stallAge
		conns = 0
		logged.Update(m.options.Logger, m.diagnose(func(c *Conn, now time.Duration) {
			conns++
			if late {
				c.health.restart(now)
			}
			c.enforceLocked(now)
		}))
	}
}

func (c *Conn) enforceLocked(now time.Duration) {
	h, l, counters := &c.health, c.link, &c.m.counters
	switch {
	case c.err != nil:
		if l != nil && l.writeErr != nil {
			l.failLocked(l.writeErr)
		}
	case l == nil:
		if now-c.redialing.since >= c.policy.SessionTimeout {
			counters.expired.Inc()
			c.endLocked(fmt.Errorf("%w: no socket for %v (Policy.SessionTimeout); the last fault: %s",
				ErrSessionExpired, c.policy.SessionTimeout, h.faultText()))
		}
	case l.writeErr != nil && h.writeAlive.age(now) >= patrolInterval:
		l.failLocked(l.writeErr)
	case l.writeErr != nil && c.lossless && h.writable.age(now) >= min(linger, c.policy.StallTimeout/2):
		// The paused reader may never come to the fault, and what it leaves is replayed.
		l.failLocked(l.writeErr)
	case h.movement.age(now) >= c.policy.StallTimeout:
		counters.stalled.Inc()
		c.endLocked(fmt.Errorf("%w: for %v nothing could be read, and %d senders or callers waited; "+
			"a Handler that waits for its own peer needs a larger Policy.RecvBytes or SendBytes",
			ErrStalled, c.policy.StallTimeout, c.waiters))
	case h.frame.age(now) >= c.policy.StallTimeout:
		counters.silentSocket.Inc()
		l.failLocked(fmt.Errorf("the peer stopped for %v with %d bytes of a frame to go (Policy.StallTimeout)",
			c.policy.StallTimeout, l.missing))
	case h.heard.age(now) >= keepalivesMissed*c.policy.Keepalive && h.unanswered != 0 && now-h.unanswered >= c.policy.Keepalive:
		counters.silentSocket.Inc()
		l.failLocked(fmt.Errorf("no sign of life for %v (Policy.Keepalive is %v)",
			h.heard.age(now).Round(time.Millisecond), c.policy.Keepalive))
	default:
		c.tendLocked(now)
	}
}

// tendLocked looks after a Conn that is within its limits.
func (c *Conn) tendLocked(now time.Duration) {
	h, l := &c.health, c.link
	if c.probeDueLocked(now) {
		l.owesProbe, h.probed, h.probedSent = true, now, c.state.Sent
		if h.unanswered == 0 {
			h.unanswered = now
		}
		c.startWriterLocked()
	}
	c.resumeReadingLocked()
	for _, s := range []*sampler{&c.queueSampler, &c.writeSampler, &c.ackSampler, &c.handlerSampler} {
		s.hurry()
	}
	if h.wrote.age(now) >= stallAge {
		c.replay.Shrink()
	}
}

func (c *Conn) probeDueLocked(now time.Duration) bool {
	h, interval := &c.health, c.policy.Keepalive
	switch sinceProbe := now - h.probed; {
	case c.link.paused:
		// We cannot read the peer's probes, so it must hear from us unasked.
		return sinceProbe >= min(interval, stallAge)
	case c.state.Sent != h.probedSent && h.unanswered == 0 && h.answered.age(now) >= probeAfter:
		return true
	default:
		return sinceProbe >= interval && max(h.heard.age(now), h.wrote.age(now)) >= interval
	}
}
