package rails

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// The values of [stack.RailInfo.State].
const (
	stateUp      = "up"
	stateJoining = "joining"
	stateDown    = "down"
	stateAvoided = "avoided"
	stateStandby = "standby"
)

func (s *socket) stateLocked(r *rail, now time.Duration) string {
	switch {
	case r.link == nil && r.fault == "" && s.err == nil:
		return stateJoining
	case r.link == nil:
		return stateDown
	case r.health.avoided(now):
		return stateAvoided
	case r.spare && r.link != s.lead:
		return stateStandby
	}
	return stateUp
}

func (s *socket) Status() stack.Status {
	s.mu.Lock()
	now, lead, links := s.stack.now(), s.lead, []*link{}
	info := &stack.RailsInfo{ReorderBytes: s.order.earlyBytes}
	for _, r := range s.rails {
		links = append(links, r.link)
		info.Rails = append(info.Rails, stack.RailInfo{
			Local: r.local.String(), Remote: r.remote.String(), Subnet: s.subnetOf(r),
			State: s.stateLocked(r, now), Health: r.health.value(now), Fault: r.fault,
			SentBytes: r.tally.sent, ReceivedBytes: r.tally.received, ResentBytes: r.tally.resent, Failures: r.tally.failures,
		})
	}
	s.mu.Unlock()

	status := stack.Status{Stack: "rails", Provider: "none"}
	for i, l := range links {
		if l != nil {
			if info.Rails[i].Socket = new(l.plain.Status()); l == lead {
				status = *info.Rails[i].Socket
			}
		}
	}
	if status.Rails = info; status.TCP != nil {
		status.TCP = withSegmentsOfAll(*status.TCP, info.Rails)
	}
	return status
}

// withSegmentsOfAll sums the segment counts of all rails, so that a change of lead does not look like loss.
func withSegmentsOfAll(tcp stack.TCPInfo, rails []stack.RailInfo) *stack.TCPInfo {
	tcp.SentSegments, tcp.RetransmittedSegments, tcp.NeedlessSegments = 0, 0, 0
	for _, r := range rails {
		if r.Socket != nil && r.Socket.TCP != nil {
			tcp.SentSegments += r.Socket.TCP.SentSegments
			tcp.RetransmittedSegments += r.Socket.TCP.RetransmittedSegments
			tcp.NeedlessSegments += r.Socket.TCP.NeedlessSegments
		}
	}
	return &tcp
}

func (s *socket) subnetOf(r *rail) string {
	for _, own := range s.stack.options.Rails {
		if own.Addr() == r.local && !r.spare {
			return own.Masked().String()
		}
	}
	return ""
}

// A report is one rail of one socket, as findings and gauges see it.
type report struct {
	peer          string
	local, remote netip.Addr
	state, fault  string
	health        int
	outFor        time.Duration
}

// reports returns the rails of open sockets for which want is true.
func (st *Stack) reports(want func(*rail) bool) (all []report) {
	now := st.now()
	for _, s := range st.allSockets() {
		s.mu.Lock()
		for _, r := range s.rails {
			if !s.closed && s.err == nil && want(r) {
				all = append(all, report{s.remote.String(), r.local, r.remote.Addr(), s.stateLocked(r, now), r.fault, r.health.value(now), now - r.since})
			}
		}
		s.mu.Unlock()
	}
	return all
}

// Diagnose reports each pair of addresses that has been out of use for a
// second, and then the findings of the stack under st.
func (st *Stack) Diagnose() (findings []stack.Finding) {
	out := st.reports(func(r *rail) bool { return r.since != 0 && st.now()-r.since >= time.Second })
	slices.SortFunc(out, func(a, b report) int {
		return cmp.Or(a.local.Compare(b.local), a.remote.Compare(b.remote), cmp.Compare(b.outFor, a.outFor))
	})
	for _, r := range slices.CompactFunc(out, func(a, b report) bool { return a.local == b.local && a.remote == b.remote }) {
		what := "is down"
		if r.state == stateAvoided {
			what = "is avoided for now"
		} else if r.state != stateDown && r.state != stateJoining {
			continue
		}
		findings = append(findings, stack.Finding{
			Cause: stack.RailDown, Peer: r.peer, AgeSeconds: r.outFor.Seconds(),
			Detail: fmt.Sprintf("The rail from %v to %v %s, and its health is %d of %d: %s. Traffic goes on over the other rails.",
				r.local, r.remote, what, r.health, fullHealth, cmp.Or(r.fault, "it does not answer")),
			Advice: "Check the cable, the ports and the switch between those addresses. The rail is used again by itself once it works.",
		})
	}
	if diagnoser, ok := st.under.(stack.Diagnoser); ok {
		findings = append(findings, diagnoser.Diagnose()...)
	}
	return findings
}
