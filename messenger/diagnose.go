package messenger

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/stack"
)

// A queue that moves is reported once a message has spent this long in it.
const backlogAge = 2 * time.Second

// Diagnose says why traffic has stopped, worst first, with the findings of the
// stack if that is a [stack.Diagnoser]. There are none when all is well, under
// full load too. It answers while traffic is stuck.
func (m *Messenger) Diagnose() []stack.Finding { return m.diagnose(nil) }

// diagnose calls first, if not nil, on each Conn with its lock held.
func (m *Messenger) diagnose(first func(c *Conn, now time.Duration)) []stack.Finding {
	findings, now := []stack.Finding{}, m.now()
	for _, c := range m.allConns() {
		c.mu.Lock()
		c.observeLocked(now)
		if first != nil {
			first(c, now)
		}
		findings = c.diagnoseLocked(findings, now)
		c.mu.Unlock()
	}
	findings = m.diagnoseHandshakes(findings, now)
	if below, ok := m.options.Stack.(stack.Diagnoser); ok {
		findings = append(findings, below.Diagnose()...)
	}
	slices.SortFunc(findings, func(a, b stack.Finding) int {
		return cmp.Or(cmp.Compare(rank(a.Cause), rank(b.Cause)), cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Peer, b.Peer))
	})
	return findings
}

// rank puts what stops many peers before what stops one, and causes before
// their usual effects. The causes of other stacks come first.
func rank(cause stack.Cause) int {
	return slices.Index([]stack.Cause{
		stack.RxPoolExhausted, stack.RouterBuffersExhausted, stack.CompletionsLate, stack.Reconnecting,
		stack.PeerStalledMidMessage, stack.PeerNotReading, stack.HandlerSlow, stack.RxChunksHeld,
		stack.NoCredits, stack.HandshakesPending,
	}, cause)
}

func (c *Conn) diagnoseLocked(findings []stack.Finding, now time.Duration) []stack.Finding {
	report := func(cause stack.Cause, lasted time.Duration, detail, advice string) {
		findings = append(findings, stack.Finding{
			Cause: cause, Peer: c.addrLocked(), AgeSeconds: lasted.Round(time.Millisecond).Seconds(), Detail: detail, Advice: advice,
		})
	}
	h, l := &c.health, c.link

	running, backlog := age(now, c.inbox.since), age(now, c.oldestArrivalLocked())
	if running >= stallAge || backlog >= backlogAge {
		advice := "Make the handler faster, or pass slow work to other goroutines with Message.Retain. A goroutine profile shows where it is."
		if c.handlerWaits > 0 {
			advice = "The handler is waiting in Send, Call or Flush for this same peer: look there first."
		}
		report(stack.HandlerSlow, max(running, backlog), c.describeInboxLocked(running, backlog), advice)
	}
	if c.err != nil {
		return findings
	}
	if l == nil {
		if lasted := age(now, c.redialing.since); lasted >= stallAge {
			report(stack.Reconnecting, lasted,
				fmt.Sprintf("The session with %s has no socket (%s), and keeps %s for replay. It expires in %v. The last fault: %s.",
					c.peer, c.stateLocked(), english.Plural(c.replay.Len(), "message", ""), (c.policy.SessionTimeout-lasted).Round(time.Second), h.faultText()),
				"Check that the peer is running and that the dialling end can reach the other. Nothing is lost if it returns in time.")
		}
		return findings
	}
	if lasted := h.frame.age(now); lasted >= stallAge {
		report(stack.PeerStalledMidMessage, lasted,
			fmt.Sprintf("%s stopped in the middle of a message, with %s to go. Its socket is dropped after %v.",
				c.peer, size(l.missing), c.policy.StallTimeout),
			"Check whether the peer's process is frozen or its link is down. Other peers go on meanwhile.")
	}
	if lasted := age(now, l.overBudget); l.paused && lasted >= stallAge {
		total := &c.m.recvBudget
		report(stack.RxPoolExhausted, lasted,
			fmt.Sprintf("Reading from %s is paused: all connections together hold %s of the %s allowed for received messages.",
				c.peer, size(int(total.used.Load())), size(int(total.limit))),
			"The other findings name who holds it. If there are none, raise Options.TotalRecvBytes (ms_dispatch_throttle_bytes).")
	}
	if lasted, how := c.peerNotReadingLocked(now); how != "" {
		silent := h.heard.age(now)
		report(stack.PeerNotReading, lasted,
			fmt.Sprintf("%s %s%s. It was last heard %v ago.", c.peer, how, c.describeQueueLocked(), tenths(silent)), notReadingAdvice(silent))
	}
	return findings
}

// notReadingAdvice rests on this: a peer that has paused its reading still
// sends a keepalive about once a stallAge.
func notReadingAdvice(silent time.Duration) string {
	switch {
	case silent < stallAge:
		return "The peer is alive, so its handler or the link is slow. Run `msgrctl why` there."
	case silent < 2*stallAge:
		return "Run `msgrctl why` at the peer. If that gets no answer, the peer is frozen or cut off."
	}
	return "The peer is silent. Check whether its process is frozen or its link is down."
}

// describeQueueLocked lists, after a colon, what is held up. It may be empty.
func (c *Conn) describeQueueLocked() string {
	var parts []string
	if n := c.link.unwritten; n > 0 {
		parts = append(parts, size(n)+" unwritten")
	}
	if n := c.replay.Len(); n > 0 {
		parts = append(parts, english.Plural(n, "message", "")+" unacknowledged")
	}
	if c.waiters > 0 {
		parts = append(parts, english.Plural(c.waiters, "sender or caller", "senders or callers")+" waiting")
	}
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, ", ")
}

func (c *Conn) describeInboxLocked(running, backlog time.Duration) string {
	detail := fmt.Sprintf("The handler has been on a message of type %d from %s for %v. %d more wait (%s), the oldest for %v.",
		c.inbox.current, c.peer, tenths(running), c.inbox.messages, size(c.inbox.bytes), tenths(backlog))
	if c.link != nil && c.link.paused {
		detail += " Reading is paused."
	}
	return detail
}

// peerNotReadingLocked returns an empty description if the peer keeps up.
func (c *Conn) peerNotReadingLocked(now time.Duration) (lasted time.Duration, how string) {
	h, l := &c.health, c.link
	switch oldest := age(now, c.oldestSendLocked()); {
	case h.draining.age(now) >= stallAge:
		return max(oldest, h.draining.age(now)), "takes no more bytes"
	case age(now, h.unanswered) >= stallAge:
		return h.answered.age(now), "does not answer"
	case min(oldest, now-h.restarted) >= backlogAge && !l.paused:
		return oldest, "reads more slowly than we send"
	}
	return 0, ""
}

func (m *Messenger) diagnoseHandshakes(findings []stack.Finding, now time.Duration) []stack.Finding {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handshakes.Len() == 0 {
		return findings
	}
	oldest := m.handshakes.Front().Value.(*pendingSocket)
	if now-oldest.since < stallAge {
		return findings
	}
	return append(findings, stack.Finding{
		Cause: stack.HandshakesPending, Peer: oldest.socket.RemoteAddr().String(),
		AgeSeconds: (now - oldest.since).Round(time.Millisecond).Seconds(),
		Detail: fmt.Sprintf("Unfinished handshakes: %d, of at most %d. This peer's is the oldest. Each is closed after %v.",
			m.handshakes.Len(), m.options.MaxHandshakes, m.options.HandshakeTimeout),
		Advice: "Look for a scanner, a health check that holds its connection, or a frozen client. Real peers still get in.",
	})
}

func tenths(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }
