package rdma

import (
	"fmt"
	"syscall"
	"time"
)

const (
	longestTick = 250 * time.Millisecond

	// keptTimeouts is how many reports a Dump shows.
	keptTimeouts = 16

	// waitingWarnings bounds the lines that the watchdog has yet to log. Later ones are dropped.
	waitingWarnings = 8
)

// A watchdog is the goroutine that looks at every socket once a tick. With no
// sockets it sleeps.
type watchdog struct {
	tick       time.Duration
	rouse      chan struct{} // capacity 1
	warnings   chan func()
	stop, done chan struct{}
}

func (st *Stack) startWatchdog() {
	w, o := &st.watchdog, &st.options
	*w = watchdog{
		tick: longestTick, rouse: make(chan struct{}, 1), warnings: make(chan func(), waitingWarnings),
		stop: make(chan struct{}), done: make(chan struct{}),
	}
	for _, limit := range []time.Duration{o.Timeout, o.Keepalive, o.PeerTimeout} {
		if limit > 0 {
			w.tick = min(w.tick, max(limit/16, time.Millisecond))
		}
	}
	go st.watch()
}

func (st *Stack) stopWatchdog() {
	close(st.watchdog.stop)
	<-st.watchdog.done
}

func (st *Stack) rouseWatchdog() {
	select {
	case st.watchdog.rouse <- struct{}{}:
	default:
	}
}

// warnLater is for callers that hold a lock: the logger is the user's code,
// which may block, or even send on this stack.
func (st *Stack) warnLater(kind, msg string, attrs ...any) {
	select {
	case st.watchdog.warnings <- func() { st.warnings.Warn(st.log, kind, msg, attrs...) }:
		st.rouseWatchdog()
	default:
	}
}

func (w *watchdog) logWarnings() {
	for len(w.warnings) > 0 {
		(<-w.warnings)()
	}
}

func (st *Stack) watch() {
	w := &st.watchdog
	defer close(w.done)
	defer w.logWarnings()
	var awakeSince instant
	for {
		select {
		case <-w.stop:
			return
		case <-w.rouse:
		}
		for busy := true; busy; {
			before := st.now()
			select {
			case <-w.stop:
				return
			case <-time.After(w.tick):
			}
			// If this process was itself stopped, its peers get time to be heard.
			if now := st.now(); now.since(before) > max(4*w.tick, longestTick) {
				awakeSince = now
			}
			st.retireDeadDevices()
			busy = st.inspectSockets(awakeSince == 0 || st.now().since(awakeSince) > 2*w.tick)
			w.logWarnings()
		}
	}
}

// inspectSockets reports whether there are any.
func (st *Stack) inspectSockets(mayExpire bool) bool {
	sockets := st.allSockets()
	for _, s := range sockets {
		s.mu.Lock()
		var err error
		if now := st.now(); s.state == open || s.state == lingering {
			s.tendLocked(now)
			if mayExpire {
				err = s.expiredLocked(now)
			}
		}
		if err != nil {
			st.recordTimeout(err)
			s.failLocked(err)
		}
		s.mu.Unlock()
		if err != nil {
			st.log.Error("rdma: connection timed out", "peer", s.peer, "error", err)
		}
	}
	return len(sockets) > 0
}

func (st *Stack) recordTimeout(err error) {
	st.counters.timeouts.Inc()
	if report, ok := err.(*TimeoutError); ok { //nolint:errorlint // never wrapped
		st.mu.Lock()
		defer st.mu.Unlock()
		st.timeouts = append(st.timeouts[max(len(st.timeouts)+1-keptTimeouts, 0):], report)
	}
}

// tendLocked does what a quiet socket needs from time to time.
func (s *socket) tendLocked(now instant) {
	full := s.records.len() > 0 && (s.ceph && s.posted.len() == 0 || !s.ceph && s.ledger.Granted() == 0)
	if !full || s.recordsTaken != s.takenAtLastLook {
		s.fullSince = 0
	}
	if full && s.fullSince == 0 {
		s.fullSince = now
	}
	s.takenAtLastLook = s.recordsTaken
	if s.ceph {
		return
	}

	// A control record is signalled, so it settles the sends before it.
	if s.unsignalled > 0 && now.since(s.inFlight.at(s.inFlight.len()-1).postedAt) > s.stack.watchdog.tick/2 {
		s.ledger.Nudge()
	}
	if after := s.probeAfterLocked(); after > 0 && now.since(max(s.lastHeard, s.lastProbe)) >= after {
		s.lastProbe = now
		s.ledger.Probe()
		s.counters.probes.Inc()
	}
	s.advanceLocked()
}

// probeAfterLocked returns the silence that calls for a probe, or 0 if none does.
func (s *socket) probeAfterLocked() time.Duration {
	o := &s.stack.options
	after := max(o.Keepalive, 0)
	sooner := func(d time.Duration) {
		if after == 0 || d < after {
			after = d
		}
	}
	if o.PeerTimeout > 0 && (after == 0 || after >= o.PeerTimeout*3/4) {
		sooner(o.PeerTimeout / 2)
	}
	if s.blockedIn == QueuePeerCredits || s.offers.len() > 0 {
		sooner(min(o.Timeout/4, stallAge/2))
	}
	return after
}

// oldestLocked returns the oldest request in flight that matches, or nil.
func (s *socket) oldestLocked(match func(*request) bool) *request {
	for i := range s.inFlight.len() {
		if r := s.inFlight.at(i); match(r) {
			return r
		}
	}
	return nil
}

// expiredLocked returns the error that the socket must fail with, if any.
func (s *socket) expiredLocked(now instant) error {
	o := &s.stack.options
	if s.blockedIn != "" {
		blockedFor, limit := now.since(s.blockedAt), o.Timeout
		switch s.blockedIn {
		case QueuePeerCredits:
			blockedFor = min(blockedFor, now.since(s.lastHeard))
		case QueueCredits, QueueSendBuffers:
			// Whoever holds them times out first, and this write then goes on.
			limit += limit / 4
		}
		if blockedFor >= limit {
			return s.reportLocked(now, s.blockedIn, now.since(s.blockedAt), 0)
		}
		if blockedFor >= o.Timeout*3/4 && limit == o.Timeout {
			return nil // its report says more than that of the sends just before it
		}
	}
	if stuck := s.stuckSendLocked(now); stuck != nil {
		return s.reportLocked(now, QueueActive, stuck.waited, now.since(stuck.postedAt))
	}
	if silence := now.since(s.lastHeard); !s.ceph && o.PeerTimeout > 0 && silence >= o.PeerTimeout {
		return fmt.Errorf("rdma: %s has answered no probe for %v, which is past ms_async_rdma_peer_timeout: %w",
			s.peer, silence.Round(time.Millisecond), syscall.ETIMEDOUT)
	}
	if s.state == lingering && now.since(max(s.closedAt, s.lastPulled)) >= o.Timeout {
		return fmt.Errorf("rdma: %s did not take the last bytes within %v of Close: %w", s.peer, o.Timeout, syscall.ETIMEDOUT)
	}
	return nil
}

// stuckSendLocked returns the timing of a posted send that has timed out, or nil.
func (s *socket) stuckSendLocked(now instant) *timing {
	limit := s.stack.options.Timeout
	r := s.oldestLocked(func(r *request) bool { return r.kind != controlRequest })
	if r != nil && now.since(max(r.postedAt, s.lastCompletion)) >= limit {
		return &r.timing
	}
	if s.offers.len() > 0 {
		if t := &s.offers.at(0).timing; now.since(max(t.postedAt, s.lastHeard)) >= limit {
			return t
		}
	}
	return nil
}

func (s *socket) reportLocked(now instant, queue Queue, internal, active time.Duration) *TimeoutError {
	return &TimeoutError{
		At: time.Now(), Peer: s.peer, Queue: queue, Internal: internal, Active: active, Total: internal + active,
		PeerCredits: s.window, SendCredits: s.ledger.Held(), PeerSendCredits: s.ledger.Granted(), CreditsOwed: s.ledger.Owed(),
		SendsInFlight: s.dataInFlight, StackCredits: int(s.stack.credits.free.Load()), LastHeard: now.since(s.lastHeard),
	}
}
