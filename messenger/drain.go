package messenger

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
)

const (
	// deafAfter is how long Shutdown keeps serving a peer whose protocol cannot announce a drain.
	deafAfter = time.Second

	// goodbyeWait is how long Shutdown waits for a peer's goodbye, once all is confirmed.
	goodbyeWait = time.Second
)

// parting is a Conn's shutdown state, at either end.
//
// The end that shuts down announces that it is draining. The other end then refuses new
// requests from its application, withdraws the calls that it has not started to send, and
// sends the rest. Once its calls are answered, it announces that it has finished. This way
// only the caller has to track which calls are open.
type parting struct {
	refusal error // returned for new requests, once either end has stopped taking them

	draining     bool
	peerFinished uint64 // as in msgr2.Update
	deaf         bool   // the peer cannot be told of the drain, so its new requests are dropped unacknowledged
	skipped      bool   // a request was dropped, so nothing after it can be acknowledged either
	refused      int    // dropped requests whose sender will never find out

	peerDraining bool
	finished     uint64

	// The application's progress on this Conn's messages, and when that last changed.
	progress   uint64
	progressed time.Duration
}

func (p *parting) end(cause error, now time.Duration) {
	if p.refusal, p.progressed = cause, now; p.peerDraining {
		p.refusal = fmt.Errorf("%w: %w", ErrDraining, cause)
	}
}

// peerDrainsLocked handles the peer's announcement that it is shutting down.
func (c *Conn) peerDrainsLocked() {
	c.parting.peerDraining = true
	c.refuseRequestsLocked(closed(ErrDraining))
	for call := range c.in.Calls.All() {
		if c.out.Withdraw(&call.Ticket) {
			c.failCallLocked(call, c.parting.refusal, true)
		}
	}
}

func (c *Conn) refuseRequestsLocked(why error) {
	if c.parting.refusal == nil {
		c.parting.refusal = why
	}
	c.out.Gate(flow.Requests).Dismiss()
}

func (c *Conn) answerDrainLocked() {
	if p := &c.parting; p.finished == 0 && c.in.Calls.Len() == 0 && !c.out.HasRequests() {
		if p.finished = c.out.Numbered() + 1; c.link != nil {
			c.link.OwesUpdate = true
		}
	}
}

func (c *Conn) refuseLateLocked(tid uint64) {
	c.m.counters.dropped.Inc()
	if c.parting.skipped = true; !c.lossless && tid&callBit == 0 {
		c.parting.refused++
	}
}

// idleWorkLocked returns how long the application has made no progress on this Conn's messages.
func (c *Conn) idleWorkLocked(now time.Duration) time.Duration {
	p := &c.parting
	if progress := c.in.Handled + c.in.Requests.Progress; progress != p.progress || p.progressed == 0 {
		p.progress, p.progressed = progress, now
	}
	return now - p.progressed
}

// peerFinishedLocked reports whether the peer has said that it waits for nothing, and all that it sent is here.
func (c *Conn) peerFinishedLocked() bool {
	return c.parting.peerFinished != 0 && c.in.Received >= c.parting.peerFinished-1
}

// drainStep advances the Conn in the current phase of Shutdown, and reports whether it has
// completed that phase.
func (c *Conn) drainStep(s *shutdown) (done bool) {
	var fx effects
	c.mu.Lock()
	l, ownHandler := c.link, c == s.caller
	switch s.phase {
	case draining:
		if !c.parting.draining && l != nil {
			l.OwesUpdate = c.windows
		}
		c.parting.draining = true
		done = c.servedLocked(c.m.clock.Now(), s.began, ownHandler)
	case delivering:
		c.refuseRequestsLocked(errMessengerClosed)
		c.parting.deaf = true // too late for a peer that reconnects now: Handlers can no longer forward
		// A peer whose requests we drop may be shutting down too, and dropping ours on any Conn.
		s.dropsRequests = s.dropsRequests || c.parting.skipped
		givesUp := s.dropsRequests && c.m.clock.Now()-s.phaseBegan >= linger
		done = c.err != nil || givesUp || c.in.Calls.Len() == 0 && c.out.Confirmed()
	default:
		endsNow := c.err == nil && l != nil
		if c.endLocked(errMessengerClosed); endsNow {
			c.linger.Reset(goodbyeWait)
		}
		done = l == nil && (!c.in.Busy || ownHandler)
	}
	if l != nil && c.err == nil && !l.Probing() {
		// Only a keepalive's echo shows that a lossy peer has read everything, or that a
		// quiet one is alive.
		unconfirmed := !c.lossless && c.out.Idle() && !c.out.Confirmed()
		l.OwesProbe = l.OwesProbe || unconfirmed || !done && c.health.Silence(c.m.clock.Now()) >= health.StallAge
	}
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.applyApart(&fx)
	return done
}

// servedLocked reports whether all of the peer's requests are done, and it will send no more.
func (c *Conn) servedLocked(now, began time.Duration, ownHandler bool) bool {
	l, requests := c.link, &c.in.Requests
	if !c.windows && l != nil && (now-began >= deafAfter || !c.in.Busy && !l.Paused && l.Missing == 0) {
		c.parting.deaf = true
	}
	// A message retained for good, or a call ignored on purpose, looks like work in
	// progress. So wait for those only while the application makes progress.
	patient := min(c.idleWorkLocked(now), now-began) < linger
	switch {
	case ownHandler:
		return requests.Open() == 0 || !patient
	case c.in.Busy, requests.Open() > 0, requests.Retained > 0 && patient:
		return false
	case c.err != nil || c.peerFinishedLocked():
		return true
	case !c.windows:
		return (l == nil || c.parting.deaf) && (requests.Unanswered == 0 || !patient)
	case requests.Unanswered > 0:
		return false
	}
	// A peer that is away or frozen cannot say that it has finished.
	if l == nil {
		return now-c.health.Lost >= linger
	}
	return min(c.health.Silence(now), now-began) >= linger
}

// leftover ends the Conn and counts its unfinished work. lost reports whether anything
// was, or may have been, lost.
func (c *Conn) leftover(ownHandler, endedBefore bool) (left Leftover, lost bool) {
	var fx effects
	c.mu.Lock()
	left = Leftover{Peer: c.peer, Unhandled: c.in.Len() + c.in.Begun() + c.in.Requests.Open() + c.parting.refused}
	if c.in.Current.IsMessage && !ownHandler {
		left.Unhandled++
	}
	// A peer that has shut down itself waited for all the replies that it wanted.
	finished := c.peerFinishedLocked() || c.parting.peerDraining && errors.Is(c.err, ErrPeerClosed)
	if !endedBefore && !finished && !ownHandler {
		left.Unhandled = max(left.Unhandled, c.in.Requests.Unanswered)
	}
	if !endedBefore && (!finished || !c.out.RequestsConfirmed()) {
		left.Undelivered = c.out.Unconfirmed()
	}
	mayHaveMore := c.windows && !finished && !c.parting.deaf && !ownHandler
	lost = left.Unhandled+left.Undelivered > 0 || c.err == nil && (mayHaveMore || c.in.Calls.Len() > 0)
	c.endLocked(errMessengerClosed)
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.applyApart(&fx)
	return left, lost
}

// gone reports whether the Conn has ended, and has no socket left.
func (c *Conn) gone() bool {
	status := c.status()
	return status.Ended && !status.Linked
}
