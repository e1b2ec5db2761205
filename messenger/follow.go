package messenger

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// This file follows a stall from process to process.
//
// A Handler's context tells Send and Call which Conn's request they are made for. Once
// such a request has waited for a second, the patrol sends its sender a "story": what
// holds the request up here, followed by the story last heard from the peer that we wait
// for. A story thus grows by one hop per patrol, and one that leads back to its start
// shows a deadlock.

// storyLife is how long a story stays valid. The peer repeats it at each patrol while the stall lasts.
const storyLife = 1500 * time.Millisecond

// A Sharing selects the peers that are told why their requests are stalled here. See
// Options.ShareStalls.
type Sharing string

// The values of Options.ShareStalls.
const (
	ShareTrusted Sharing = "trusted" // peers authenticated by key or certificate, and peers on loopback
	ShareAll     Sharing = "all"     // every msgr peer
	ShareNone    Sharing = "none"    // no peer
)

// A trail is a Conn's state for following stalls. It is allocated on first use, since few
// Conns need it.
type trail struct {
	heard   msgr2.Story
	heardAt time.Duration
	senders map[*Conn]int  // the Conns whose Handlers wait here in Send or Flush
	waits   map[*Conn]wait // the Conns that this one's requests wait for, which may be another Messenger's
}

// A wait is what one Conn's requests wait for on another.
type wait struct {
	story msgr2.Story
	calls int
	at    time.Duration
}

func (c *Conn) trailLocked() *trail {
	if c.trail == nil {
		c.trail = &trail{senders: make(map[*Conn]int), waits: make(map[*Conn]wait)}
	}
	return c.trail
}

func (c *Conn) hearLocked(payload []byte) (err error) {
	t := c.trailLocked()
	if t.heard, err = msgr2.ParseStory(payload); len(t.heard) > 0 {
		t.heard[0].Name, t.heard[0].Addr, t.heardAt = c.peer.String(), c.remoteAddr.String(), c.m.clock.Now()
	}
	return err
}

func (c *Conn) heardLocked(now time.Duration) msgr2.Story {
	if c.trail == nil || now-c.trail.heardAt > storyLife {
		return nil
	}
	return c.trail.heard
}

// countSenderLocked records that the Handler of another Conn, if any, starts or stops waiting on c.
func (c *Conn) countSenderLocked(handler *Conn, change int) {
	if handler == nil {
		return
	}
	senders := c.trailLocked().senders
	if senders[handler] += change; senders[handler] == 0 {
		delete(senders, handler)
	}
}

func (c *Conn) waitersLocked(now time.Duration) (waiters map[*Conn]int) {
	count := func(waiter *Conn, calls int) {
		if waiters == nil {
			waiters = make(map[*Conn]int)
		}
		waiters[waiter] += calls
	}
	if c.trail != nil {
		for sender := range c.trail.senders {
			count(sender, 0)
		}
	}
	if c.in.Calls.Oldest(now-health.StallAge) != nil {
		for call := range c.in.Calls.All() {
			if call.For != nil && now-call.Began >= health.StallAge {
				count((*Conn)(call.For.(*endpoint)), 1)
			}
		}
	}
	return waiters
}

// noteWait records that c's requests are waiting for the Conn on.
func (c *Conn) noteWait(on *Conn, story msgr2.Story, calls int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t, now := c.trailLocked(), c.m.clock.Now()
	if _, known := t.waits[on]; !known {
		t.forgetWaits(now)
	}
	t.waits[on] = wait{story, calls, now}
}

// longestWait returns the longest story among the Conns that c's requests wait for, and
// the number of calls waiting on all of them.
func (c *Conn) longestWait() (longest wait) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trail == nil {
		return longest
	}
	c.trail.forgetWaits(c.m.clock.Now())
	for _, w := range c.trail.waits {
		if longest.calls += w.calls; len(w.story) > len(longest.story) {
			longest.story = w.story
		}
	}
	return longest
}

func (t *trail) forgetWaits(now time.Duration) {
	maps.DeleteFunc(t.waits, func(_ *Conn, w wait) bool { return now-w.at > health.StallAge })
}

// waitsOnPeer reports whether f is a wait that the peer could explain.
func waitsOnPeer(f stack.Finding) bool {
	return f.Cause == stack.CallsUnanswered || f.Cause == stack.PeerNotReading
}

// onward returns the story to pass to the Conns that wait on r: the peer's own, or else
// what we can see of the peer. It is nil if the peer is not stalled.
func (r *connReport) onward() msgr2.Story {
	blames := func(f stack.Finding) bool {
		return waitsOnPeer(f) || f.Cause == stack.Reconnecting || f.Cause == stack.NetworkLosing || f.Cause == stack.NetworkSlow
	}
	if r.heard != nil || r.Calls.Since == 0 && !slices.ContainsFunc(r.findings, blames) {
		return r.heard
	}
	e := (*endpoint)(r.conn)
	hop := r.SilentHop(r.findings, e)
	hop.Name, hop.Addr = e.Name(), e.Addr()
	return msgr2.Story{hop}
}

// follow builds each report's story, and adds to its findings where the wait leads.
func (s *survey) follow(ownName string) {
	for _, r := range s.troubled {
		if len(r.waiters) == 0 {
			continue
		}
		if onward := r.onward(); onward != nil {
			for waiter, calls := range r.waiters {
				waiter.noteWait(r.conn, onward, calls)
			}
		}
	}
	for _, r := range s.troubled {
		w, circle := r.conn.longestWait(), false
		if own, ok := r.OwnHop(r.findings, w.calls); ok {
			own.ID, own.Name = r.conn.id, ownName
			r.story, circle = health.Extend(own, w.story)
		}
		for i := range r.findings {
			switch f := &r.findings[i]; {
			case waitsOnPeer(*f) && r.heard != nil:
				health.Follow(f, r.heard)
			case waitsOnPeer(*f):
				f.WaitsFor, f.Hops = f.Peer, 1
			case (f.Cause == stack.HandlerSlow || f.Cause == stack.RequestsHeld) && len(r.story) > 1:
				health.Follow(f, r.story[1:])
			}
		}
		if circle {
			r.findings = append(r.findings, stack.Finding{
				Cause: stack.Deadlock, Peer: (*endpoint)(r.conn).Addr(), AgeSeconds: r.story[0].Age.Round(time.Millisecond).Seconds(),
				Detail: fmt.Sprintf("Requests wait for each other in a circle, by what each peer says: %s (this process) > %s.", ownName, health.Path(r.story[1:])),
				Advice: health.DeadlockAdvice,
			})
		}
	}
}

// newConnID returns a Conn's name in stories, which is never 0.
func newConnID() uint64 { return rand.Uint64() | 1 }

// tell sends the peer a story, if Options.ShareStalls allows that.
func (c *Conn) tell(story msgr2.Story) {
	payload, share := story.Encode(), c.m.options.ShareStalls
	var fx effects
	c.mu.Lock()
	if l := c.link; l != nil && c.windows && c.err == nil {
		addr, _ := netip.ParseAddrPort(l.Remote.String())
		if share == ShareAll || share == ShareTrusted && (l.Authenticated || addr.Addr().IsLoopback()) {
			l.OwesStory = payload
			c.settleLocked(&fx)
		}
	}
	c.mu.Unlock()
	c.applyApart(&fx)
}
