package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/stack"
)

// A queue that moves is reported once a message has spent this long in it.
const backlogAge = 2 * time.Second

// A Report is a copy of all that is known of a Conn, to be read without its lock.
type Report struct {
	Snapshot
	Monitor
}

// Subject names the Conn of a Report.
type Subject interface {
	Name() string
	Addr() string
	State() string
	TotalUse() (used, limit int) // of the memory for receiving
}

// FaultText returns the last fault, or "".
func (h *Monitor) FaultText() string {
	if h.Fault == nil {
		return ""
	}
	return h.Fault.Error()
}

// Findings appends the stalls that r shows. It makes no text for a healthy Conn.
func (r *Report) Findings(findings []stack.Finding, c Subject) []stack.Finding {
	report := func(cause stack.Cause, lasted time.Duration, detail, advice string) {
		findings = append(findings, stack.Finding{
			Cause: cause, Peer: c.Addr(), AgeSeconds: lasted.Round(time.Millisecond).Seconds(), Detail: detail, Advice: advice,
		})
	}
	running, backlog := clock.Age(r.Now, r.HandlerSince), clock.Age(r.Now, r.OldestArrival)
	if running >= StallAge || backlog >= backlogAge {
		advice := "Make the handler faster, or pass slow work to other goroutines with Message.Retain. A goroutine profile shows where it is."
		if r.HandlerWaits {
			advice = "The handler is waiting in Send, Call or Flush for this same peer: look there first."
		}
		report(stack.HandlerSlow, max(running, backlog), r.describeInbox(c.Name(), running, backlog), advice)
	}
	if lasted := clock.Age(r.Now, r.Lost); !r.Ended && !r.Linked && lasted >= StallAge {
		report(stack.Reconnecting, lasted,
			fmt.Sprintf("The session with %s has no socket (%s), and keeps %s for replay. It expires in %v. The last fault: %s.",
				c.Name(), c.State(), english.Plural(r.Unacked, "message", ""), (r.Limits.Session-lasted).Round(time.Second), r.FaultText()),
			"Check that the peer is running and that the dialling end can reach the other. Nothing is lost if it returns in time.")
	}
	if r.Ended || !r.Linked {
		return findings
	}
	if lasted := r.message.age(r.Now); lasted >= StallAge {
		report(stack.PeerStalledMidMessage, lasted,
			fmt.Sprintf("%s stopped in the middle of a message, with %s to go. Its socket is dropped after %v.", c.Name(), size(r.Missing), r.Limits.Stall),
			"Check whether the peer's process is frozen or its link is down. Other peers go on meanwhile.")
	}
	if lasted := clock.Age(r.Now, r.starved); lasted >= StallAge {
		used, limit := c.TotalUse()
		report(stack.RxPoolExhausted, lasted,
			fmt.Sprintf("%s is held back: all connections together hold %s of the %s allowed for received messages.", c.Name(), size(used), size(limit)),
			"The other findings name who holds it. If there are none, raise Options.TotalRecvBytes (ms_dispatch_throttle_bytes).")
	}
	if lasted, how := r.peerNotReading(); how != "" {
		silent := r.heard.age(r.Now)
		report(stack.PeerNotReading, lasted,
			fmt.Sprintf("%s %s%s. It was last heard %v ago.", c.Name(), how, r.describeQueue(), Tenths(silent)), notReadingAdvice(silent))
	}
	return findings
}

// notReadingAdvice rests on this: a peer that holds us back still sends a
// keepalive about once a StallAge.
func notReadingAdvice(silent time.Duration) string {
	switch {
	case silent < StallAge:
		return "The peer is alive, so its handler or the link is slow. Run `msgrctl why` there."
	case silent < 2*StallAge:
		return "Run `msgrctl why` at the peer. If that gets no answer, the peer is frozen or cut off."
	}
	return "The peer is silent. Check whether its process is frozen or its link is down."
}

// describeQueue lists, after a colon, what is held up. It may be empty.
func (r *Report) describeQueue() string {
	var parts []string
	if r.Unwritten > 0 {
		parts = append(parts, size(r.Unwritten)+" unwritten")
	}
	if r.Unacked > 0 {
		parts = append(parts, english.Plural(r.Unacked, "message", "")+" unacknowledged")
	}
	if r.Waiters > 0 {
		parts = append(parts, english.Plural(r.Waiters, "sender or caller", "senders or callers")+" waiting")
	}
	if len(parts) == 0 {
		return ""
	}
	return ": " + strings.Join(parts, ", ")
}

func (r *Report) describeInbox(name string, running, backlog time.Duration) string {
	detail := fmt.Sprintf("The handler has been on a message of type %d from %s for %v. %d more wait (%s), the oldest for %v.",
		r.HandlerType, name, Tenths(running), r.Waiting, size(r.Held), Tenths(backlog))
	if r.Paused || r.WindowClosed {
		detail += " The peer is held back."
	}
	return detail
}

// peerNotReading returns an empty description if the peer keeps up.
func (r *Report) peerNotReading() (lasted time.Duration, how string) {
	now := r.Now
	switch oldest, blocked := clock.Age(now, r.OldestSend), max(r.draining.age(now), r.credited.age(now)); {
	case blocked >= StallAge:
		return max(oldest, blocked), "takes no more bytes"
	case clock.Age(now, r.unanswered) >= StallAge:
		return r.answered.age(now), "does not answer"
	case min(oldest, now-r.restarted) >= backlogAge && !r.Paused:
		return oldest, "reads more slowly than we send"
	}
	return 0, ""
}

// Sort puts what stops many peers before what stops one, and causes before
// their usual effects. The causes of other stacks come first.
func Sort(findings []stack.Finding) {
	order := []stack.Cause{
		stack.RxPoolExhausted, stack.RouterBuffersExhausted, stack.CompletionsLate, stack.Reconnecting,
		stack.PeerStalledMidMessage, stack.PeerNotReading, stack.HandlerSlow, stack.RxChunksHeld,
		stack.NoCredits, stack.HandshakesPending,
	}
	slices.SortFunc(findings, func(a, b stack.Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Cause), slices.Index(order, b.Cause)),
			cmp.Compare(b.AgeSeconds, a.AgeSeconds), cmp.Compare(a.Peer, b.Peer))
	})
}

// Tenths rounds d for a message.
func Tenths(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }
