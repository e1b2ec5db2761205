package messenger

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// Diagnose explains why traffic is stalled, most serious finding first. It includes the
// findings of Options.Findings, and those of the stack if that is a [stack.Diagnoser]. The
// result is empty when nothing is stalled, even under full load. It does not wait for the
// network or the Handler.
//
// If this process is waiting for another msgr process, the finding follows the chain of
// waits as far as the peers report it; see Options.ShareStalls.
func (m *Messenger) Diagnose() []stack.Finding {
	s := survey{now: m.clock.Now()}
	for _, c := range m.allConns() {
		c.report(&s.scratch, s.now)
		s.add(c)
	}
	findings := append([]stack.Finding{}, s.conclude(m)...) // never nil, for JSON
	if m.options.Findings != nil {
		findings = slices.Insert(findings, 0, m.options.Findings()...) // a copy: that slice is the program's
	}
	health.Sort(findings)
	return findings
}

// A survey is one look at all the Conns that may be in trouble.
type survey struct {
	now      time.Duration
	scratch  connReport // of the Conn that add is given
	troubled []*connReport
	moving   []*Conn
}

// A connReport is what a survey knows of one Conn.
type connReport struct {
	health.Report
	conn     *Conn
	heard    msgr2.Story   // why the peer makes us wait, if it says
	waiters  map[*Conn]int // the Conns whose Handlers wait on this one, and how many of their calls are overdue
	findings []stack.Finding
	story    msgr2.Story // why we make the peer wait
}

func (c *Conn) report(r *connReport, now time.Duration) {
	kept := c.heldRequests(now)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observeLocked(&r.Snapshot, now)
	c.reportLocked(r, kept)
}

func (c *Conn) reportLocked(r *connReport, kept health.Pending) {
	if kept.Count > 0 {
		r.Kept = kept
	}
	r.conn, r.Monitor = c, c.health
	r.heard, r.waiters = c.heardLocked(r.Now), c.waitersLocked(r.Now)
}

// heldRequests describes the unanswered requests that package rpc holds.
func (c *Conn) heldRequests(now time.Duration) (kept health.Pending) {
	c.mu.Lock()
	holder := c.holder
	c.mu.Unlock()
	if holder == nil {
		return kept
	}
	for _, r := range holder.Held() {
		kept.Count++
		if at := c.m.clock.Reading(r.Arrived); now-at >= health.StallAge && (kept.Since == 0 || at < kept.Since) {
			kept.Since, kept.Method = at, r.Method
		}
	}
	return kept
}

func (s *survey) add(c *Conn) {
	r := &s.scratch
	if r.Moving(s.now) {
		s.moving = append(s.moving, c)
	}
	if r.findings = r.Findings((*endpoint)(c)); len(r.findings)+len(r.waiters) > 0 || r.Kept.Since != 0 {
		s.troubled = append(s.troubled, new(*r))
	}
}

// conclude returns all findings but the program's own, in no order.
func (s *survey) conclude(m *Messenger) (findings []stack.Finding) {
	s.excuseCrowds()
	s.follow(m.options.Name)
	for _, r := range s.troubled {
		findings = append(findings, r.findings...)
	}
	return m.withProcessFindings(findings, s.now)
}

// When many Conns share two busy processes, each waits long for its turn and TCP
// retransmits now and then, although traffic as a whole is healthy. So in a group of at
// least crowd Conns, some of them moving, a wait is not reported before crowdPatience
// unless the peer confirms it, and packet loss is not reported unless a quarter of the
// group sees it.
const (
	crowd         = 8
	crowdPatience = 10 * time.Second
)

type group struct{ moving, stopped, losing int }

func (g group) isCrowd() bool { return g.moving > 0 && g.moving+g.stopped >= crowd }

func (s *survey) excuseCrowds() {
	if len(s.moving)+len(s.troubled) < crowd || len(s.troubled) == 0 {
		return
	}
	all, groups := group{moving: len(s.moving)}, make(map[string]group)
	for _, c := range s.moving {
		g := groups[c.process()]
		g.moving++
		groups[c.process()] = g
	}
	for _, r := range s.troubled {
		g := groups[r.conn.process()]
		if !r.Moving(s.now) {
			g.stopped, all.stopped = g.stopped+1, all.stopped+1
		}
		if r.Losing(s.now) {
			g.losing++
		}
		groups[r.conn.process()] = g
	}
	for _, r := range s.troubled {
		g := groups[r.conn.process()]
		r.findings = slices.DeleteFunc(r.findings, func(f stack.Finding) bool {
			brief := health.Age(f) < crowdPatience
			switch {
			case f.Cause == stack.RxPoolExhausted, f.Cause == stack.SendBudgetExhausted:
				return all.isCrowd() && brief
			case f.Cause == stack.NetworkLosing && r.Losing(s.now):
				return g.isCrowd() && 4*g.losing < g.moving+g.stopped
			case waitsOnPeer(f):
				return g.isCrowd() && brief && r.heard == nil
			}
			return g.isCrowd() && brief && (f.Cause == stack.PeerStalledMidMessage || f.Cause == stack.NetworkSlow || f.Cause == stack.NetworkLosing)
		})
	}
}

// process returns a key that is, as far as we can tell, the same for all Conns to one process.
func (c *Conn) process() string {
	if host, _, err := net.SplitHostPort(c.peer.Addr); err == nil && !c.peer.Dialed {
		return fmt.Sprint(host, " ", c.peer.Number, " ", c.peer)
	}
	return c.peer.Addr
}
