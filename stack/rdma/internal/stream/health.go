package stream

import (
	"fmt"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
)

// StallAge is how long something must be stuck to be a finding.
const StallAge = time.Second

// Limits are the stack's options of the same names, and how often it calls Tend.
type Limits struct{ Timeout, Keepalive, PeerTimeout, Tick time.Duration }

// Tend does the periodic work: it notes a full window, gets unsignalled sends
// completed, probes a silent peer and shrinks an idle window.
func (s *Stream) Tend(now clock.Instant) {
	in, out, ceph := &s.in, &s.out, s.terms.Ceph
	full := in.records.len() > 0 && (ceph && s.window.posted.len() == 0 || !ceph && s.ledger.Granted() == 0)
	if !full || in.recordsTaken != in.takenAtLastLook {
		in.fullSince = 0
	}
	if full && in.fullSince == 0 {
		in.fullSince = now
	}
	in.takenAtLastLook = in.recordsTaken
	if ceph {
		return
	}

	// A control record is signalled, so its completion retires the unsignalled sends
	// before it.
	if out.unsignalled > 0 && now.Since(out.newest(0).postedAt) > s.config.Limits.Tick/2 {
		s.ledger.Nudge()
	}
	if after := s.probeAfter(); after > 0 && now.Since(max(s.lastHeard, s.lastProbe)) >= after {
		s.lastProbe = now
		s.ledger.Ask(credit.Probe)
		s.config.Counters.Probes.Inc()
	}
	s.tendWindow(now)
	s.advance()
}

// probeAfter returns the silence that calls for a probe, or 0 if none does.
func (s *Stream) probeAfter() time.Duration {
	o := &s.config.Limits
	after := max(o.Keepalive, 0)
	sooner := func(d time.Duration) {
		if after == 0 || d < after {
			after = d
		}
	}
	if o.PeerTimeout > 0 && (after == 0 || after >= o.PeerTimeout*3/4) {
		sooner(o.PeerTimeout / 2)
	}
	if s.out.blockedIn == ForPeerCredit || s.out.offers.len() > 0 {
		sooner(min(o.Timeout/4, StallAge/2))
	}
	return after
}

// A StuckSend is one that has timed out, with its times before and since it was posted.
type StuckSend struct {
	Queue            Queue
	Internal, Active time.Duration
}

// Expired checks the timeouts. It returns a StuckSend if a send has timed out, an
// error if the peer is silent or a Close has taken too long, and otherwise neither.
func (s *Stream) Expired(now clock.Instant) (*StuckSend, error) {
	o, q := &s.config.Limits, &s.out
	if q.blockedIn != NoQueue {
		blockedFor, limit := now.Since(q.blockedAt), o.Timeout
		switch q.blockedIn {
		case ForPeerCredit:
			blockedFor = min(blockedFor, now.Since(s.lastHeard))
		case ForCredit, ForChunk:
			// Another connection holds the resource. Allow extra time, so that it
			// times out first and frees it.
			limit += limit / 4
		}
		if blockedFor >= limit {
			return &StuckSend{q.blockedIn, now.Since(q.blockedAt), 0}, nil
		}
		if blockedFor >= o.Timeout*3/4 && limit == o.Timeout {
			return nil, nil // let this write time out instead: its report is the more useful
		}
	}
	if stuck := s.stuckRequest(now); stuck != nil {
		return &StuckSend{ForCompletion, stuck.waited, now.Since(stuck.postedAt)}, nil
	}
	if silence := now.Since(s.lastHeard); !s.terms.Ceph && o.PeerTimeout > 0 && silence >= o.PeerTimeout {
		return nil, fmt.Errorf("rdma: %s has answered no probe for %v, which is past ms_async_rdma_peer_timeout: %w",
			s.config.Peer, silence.Round(time.Millisecond), syscall.ETIMEDOUT)
	}
	if s.state == Lingering && now.Since(max(s.closedAt, q.lastPulled)) >= o.Timeout {
		return nil, fmt.Errorf("rdma: %s did not take the last bytes within %v of Close: %w", s.config.Peer, o.Timeout, syscall.ETIMEDOUT)
	}
	return nil, nil
}

// stuckRequest returns the timing of a posted send that has timed out, or nil.
func (s *Stream) stuckRequest(now clock.Instant) *timing {
	q, limit := &s.out, s.config.Limits.Timeout
	r := q.oldest(func(r *request) bool { return r.kind != controlRequest })
	if r != nil && now.Since(max(r.postedAt, q.lastCompletion)) >= limit {
		return &r.timing
	}
	if q.offers.len() > 0 {
		if t := &q.offers.at(0).timing; now.Since(max(t.postedAt, s.lastHeard)) >= limit {
			return t
		}
	}
	return nil
}
