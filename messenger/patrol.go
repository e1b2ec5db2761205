package messenger

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/stack"
)

// The patrol's interval grows by this much for each busy Conn, so that it uses a small
// part of one core.
const patrolPerConn = 25 * time.Microsecond

// patrol visits the Conns about four times a second. It enforces their timeouts, sends
// keepalives, and logs and shares stalls. The data path therefore needs no timers, and
// only counts. An idle Conn "rests": it is skipped until it changes or its next keepalive
// is due.
func (m *Messenger) patrol() {
	logged := m.newStallLog()
	for count := 0; ; {
		pause := health.Interval + time.Duration(count)*patrolPerConn
		due := m.clock.Now() + pause
		if clock.Sleep(m.ctx, pause, nil) != nil {
			return
		}
		// If our own process was stopped, the peers' silence means nothing.
		s := survey{now: m.clock.Now()}
		late := s.now-due > health.StallAge
		conns := m.dueConns(s.now, late)
		for _, c := range conns {
			c.inspect(&s.scratch, s.now, late)
			if s.scratch.Linked && s.scratch.WantsTCP(s.now) {
				c.noteTCP((*endpoint)(c).TCP(), s.now)
			}
			s.add(c)
		}
		m.sendBudget.Tick()
		m.recvBudget.Tick()
		m.descriptors.look(s.now)
		for _, w := range m.workers {
			w.slowest.Expire(s.now)
		}
		findings := append(s.conclude(m), m.programFindings()...)
		health.Sort(findings)
		logged.Update(m.log, findings)
		for _, r := range s.troubled {
			if r.story != nil {
				r.conn.tell(r.story)
			}
		}
		count = len(conns)
	}
}

// programFindings returns what Options.Findings last said, and asks it again
// on another goroutine: it may block, and the timeouts must go on.
func (m *Messenger) programFindings() []stack.Finding {
	if m.options.Findings != nil && m.asking.CompareAndSwap(false, true) {
		go func() {
			defer m.asking.Store(false)
			m.programSaid.Store(new(m.options.Findings()))
		}()
	}
	if said := m.programSaid.Load(); said != nil {
		return *said
	}
	return nil
}

func (c *Conn) noteTCP(tcp *stack.TCPInfo, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health.NoteTCP(tcp, now)
}

// dueConns returns the Conns that are not resting, or every Conn if all is set. It does
// not touch a resting Conn's memory.
func (m *Messenger) dueConns(now time.Duration, all bool) (due []*Conn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for c, restEnds := range m.conns {
		if restEnds <= now || all {
			due = append(due, c)
		}
	}
	return due
}

func (m *Messenger) setRest(c *Conn, ends time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns[c] = ends
}

// wakeLocked has the patrol visit a resting Conn again. Any change in the Conn comes here.
func (c *Conn) wakeLocked() {
	c.resting = false
	c.health.Wake(c.m.clock.Now())
	c.m.setRest(c, 0)
}

// inspect is the patrol's visit to one Conn.
func (c *Conn) inspect(r *connReport, now time.Duration, late bool) {
	kept := c.heldRequests(now)
	var fx effects
	c.mu.Lock()
	if c.observeLocked(&r.Snapshot, now); late {
		c.health.Restart(now)
	}
	if verdict := c.health.Judge(&r.Snapshot); verdict != health.Healthy {
		c.enforceLocked(verdict, &r.Snapshot)
		c.observeLocked(&r.Snapshot, now)
	} else if c.err == nil {
		c.tendLocked(&r.Snapshot)
	} else if c.idleWorkLocked(now) >= c.policy.StallTimeout {
		c.contexts.endWork(c.err)
	}
	c.settleLocked(&fx)
	c.reportLocked(r, kept)
	if ends := c.health.RestEnds(&r.Snapshot); ends != 0 {
		c.resting = true
		c.m.setRest(c, ends)
	}
	c.mu.Unlock()
	c.applyApart(&fx)
}

// observeLocked fills s, and shows it to the Conn's Monitor.
func (c *Conn) observeLocked(s *health.Snapshot, now time.Duration) {
	sends, requests, replies := c.out.Stats(), c.in.Window(flow.Requests), c.in.Window(flow.Replies)
	*s = health.Snapshot{
		Now: now, Limits: health.Limits{Stall: c.policy.StallTimeout, Keepalive: c.policy.Keepalive, Session: c.policy.SessionTimeout},
		Ended: c.err != nil, Lossless: c.lossless, Messages: c.in.Messages,
		Numbered: c.out.Numbered(), NeedsCredit: c.out.NeedsCredit(), Unwritten: sends.UnnumberedBytes,
		Waiters: int(c.waits.all) + c.in.Calls.Len(), OldestSend: sends.Oldest,
		Handled: c.in.Handled, HandlerSince: c.in.Current.Since, HandlerType: c.in.Current.Type, OldestArrival: c.in.Oldest(),
		HandlerWaits: c.handlerWaitsLocked(), PeerHandlerWaits: c.waits.peers, Waiting: c.in.Len(), Held: c.in.Held(),
	}
	s.SendStarved, s.HandlerArrived = c.out.Gate(flow.Requests).Starved() || c.out.Gate(flow.Replies).Starved(), c.in.Current.Arrived
	s.Calls.Count, s.Replies, s.ReplyTime = c.in.Calls.Len(), c.in.Calls.Replies, c.in.Calls.ReplyTime
	if call := c.in.Calls.Oldest(now - health.StallAge); call != nil {
		s.Calls.Since, s.Calls.Type = call.Began, call.Type
	}
	kept := c.in.Requests.Oldest(now - health.StallAge)
	s.Kept = health.Pending{Count: c.in.Requests.Open(), Since: kept.Arrived, Type: kept.Type}
	if c.lossless {
		s.Unacked = sends.Messages
	}
	if l := c.link; l != nil {
		s.Linked, s.Bytes, s.Frames, s.Answers = true, l.Bytes, l.Messages, l.Answers
		s.FrameMissing, s.Missing, s.Paused = l.Missing, l.Missing+c.in.Unfinished(), l.Paused
		s.WindowClosed = c.windows && c.in.Closed()
		s.Starved = c.holdsBackLocked(l) && (requests.Starved() || replies.Starved())
		s.Writes, s.BlockedWrites, s.Blocked, s.WriteFailed = l.Writes, l.BlockedWrites, l.Blocked, l.WriteErr != nil
		if s.Unwritten += l.Unwritten(); s.OldestSend == 0 || l.Oldest() != 0 && l.Oldest() < s.OldestSend {
			s.OldestSend = l.Oldest()
		}
	}
	c.health.Observe(s)
}

func (c *Conn) enforceLocked(verdict health.Verdict, s *health.Snapshot) {
	l, counters, policy := c.link, &c.m.counters, &c.policy
	switch verdict {
	case health.Expired:
		counters.expired.Inc()
		c.endLocked(fmt.Errorf("%w: no socket for %v (Policy.SessionTimeout); the last fault: %s",
			ErrSessionExpired, policy.SessionTimeout, c.health.FaultText()))
	case health.WriteFailed:
		c.failLocked(l, l.WriteErr)
	case health.Stalled:
		counters.stalled.Inc()
		c.endLocked(fmt.Errorf("%w: for %v the Handler waited to send to a peer that waited to send to it; "+
			"send from another goroutine, or raise Policy.RecvBytes or SendBytes", ErrStalled, policy.StallTimeout))
		c.out.Halt()
	case health.StoppedMidMessage:
		counters.silentSocket.Inc()
		c.failLocked(l, fmt.Errorf("the peer stopped for %v with %d bytes of a message to go (Policy.StallTimeout)", policy.StallTimeout, s.Missing))
	case health.Silent:
		counters.silentSocket.Inc()
		c.failLocked(l, fmt.Errorf("no sign of life for %v (Policy.Keepalive is %v)", c.health.Silence(s.Now).Round(time.Millisecond), policy.Keepalive))
	}
}

// tendLocked does the periodic upkeep of a healthy Conn: it returns unused memory and
// credit, and schedules keepalives.
func (c *Conn) tendLocked(s *health.Snapshot) {
	c.in.Window(flow.Requests).Tick(c.windows)
	c.in.Window(flow.Replies).Tick(c.windows)
	c.out.Gate(flow.Requests).Tick()
	c.out.Gate(flow.Replies).Tick()
	c.sampler.queue.Hurry()
	c.sampler.write.Hurry()
	c.sampler.ack.Hurry()
	c.sampler.handler.Hurry()
	c.sampler.call.Hurry()
	if !c.parting.draining {
		c.in.Requests.Forget(s.Now, c.policy.StallTimeout)
	}
	if c.health.Resting(s.Now) {
		c.out.Shrink()
		c.in.Calls.Shrink()
	}
	if c.health.Resting(s.Now) && !c.in.Busy {
		c.handled = nil
	}
	if s.Waiters == 0 && c.out.Idle() && c.out.Gate(flow.Requests).Depth() > 0 {
		c.setDepthLocked(0)
	}
	l := c.link
	if l == nil {
		return
	}
	probe, sign := c.health.Probe(s), c.health.OwesSign(s)
	if l.OwesProbe = l.OwesProbe || probe || sign && !c.windows; !c.windows {
		return
	}
	stuck := s.HandlerWaits && clock.Age(s.Now, s.HandlerSince) >= health.Interval
	if forfeited := c.out.Tick(); forfeited || sign || stuck != c.waits.told {
		l.OwesUpdate, c.waits.told = true, stuck
	}
}
