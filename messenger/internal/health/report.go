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

const (
	// A queue that moves is reported once a message has spent this long in it.
	backlogAge = 2 * time.Second

	// A call is late after answerAge, if no other is answered meanwhile or it has
	// taken lateFactor times as long as those that were.
	answerAge  = 2 * time.Second
	lateFactor = 10
)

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
	TCP() *stack.TCPInfo // nil on another kind of socket
	TotalUse(sending bool) (used, limit int)
}

// FaultText returns the last fault, or "".
func (h *Monitor) FaultText() string {
	if h.Fault == nil {
		return ""
	}
	return h.Fault.Error()
}

func finding(cause stack.Cause, lasted time.Duration, detail, advice string) stack.Finding {
	return stack.Finding{Cause: cause, AgeSeconds: lasted.Round(time.Millisecond).Seconds(), Detail: detail, Advice: advice}
}

// Findings returns the stalls that r shows. It makes no text for a healthy Conn.
func (r *Report) Findings(c Subject) []stack.Finding {
	findings := r.ownFindings(c)
	if lasted := clock.Age(r.Now, r.Lost); !r.Ended && !r.Linked && lasted >= StallAge {
		findings = append(findings, finding(stack.Reconnecting, lasted,
			fmt.Sprintf("The session with %s has no socket (%s), and keeps %s for replay. It expires in %v. The last fault: %s.",
				c.Name(), c.State(), english.Plural(r.Unacked, "message", ""), (r.Limits.Session-lasted).Round(time.Second), r.FaultText()),
			"Check that the peer is running and that the dialling end can reach the other. "+
				"The session resumes only if the same process returns in time: a restart loses the kept messages."))
	}
	if !r.Ended && r.Linked {
		findings = append(findings, r.peerFindings(c)...)
	}
	for i := range findings {
		findings[i].Peer = c.Addr()
	}
	return findings
}

// ownFindings are those whose cause lies in this process, as far as r shows.
func (r *Report) ownFindings(c Subject) (findings []stack.Finding) {
	running, backlog := clock.Age(r.Now, r.HandlerSince), clock.Age(r.Now, r.OldestArrival)
	if running >= StallAge || backlog >= backlogAge {
		advice := "Make the handler faster, or pass slow work to other goroutines with Message.Retain. `msgrctl daemon SOCKET goroutines` shows where it is."
		if r.HandlerWaits {
			advice = "The handler is waiting in Send, Call or Flush for this same peer: look there first."
		}
		findings = append(findings, finding(stack.HandlerSlow, max(running, backlog), r.describeInbox(c.Name(), running, backlog), advice))
	}
	if lasted := clock.Age(r.Now, r.Kept.Since); lasted >= answerAge && !r.Ended && r.Kept.Since != r.HandlerArrived {
		findings = append(findings, finding(stack.RequestsHeld, lasted,
			fmt.Sprintf("This process holds %s from %s with no reply. The oldest, %s, came %v ago.",
				english.Plural(r.Kept.Count, "request", ""), c.Name(), r.Kept.what(), Tenths(lasted)),
			"Find what the goroutines that serve them wait for: `msgrctl daemon SOCKET goroutines`. Release a retained message that needs no reply."))
	}
	if lasted := clock.Age(r.Now, r.sendStarved); lasted >= StallAge {
		used, limit := c.TotalUse(true)
		findings = append(findings, finding(stack.SendBudgetExhausted, lasted,
			fmt.Sprintf("A send to %s waits: all connections together have queued %s of the %s allowed.", c.Name(), size(used), size(limit)),
			"The other findings name the peers that do not take theirs. If there are none, raise Options.TotalSendBytes (ms_send_throttle_bytes)."))
	}
	if lasted := clock.Age(r.Now, r.starved); lasted >= StallAge && r.Linked && !r.Ended {
		used, limit := c.TotalUse(false)
		findings = append(findings, finding(stack.RxPoolExhausted, lasted,
			fmt.Sprintf("%s is held back: all connections together hold %s of the %s allowed for received messages.", c.Name(), size(used), size(limit)),
			"The other findings name who holds it. If there are none, raise Options.TotalRecvBytes (ms_dispatch_throttle_bytes)."))
	}
	return findings
}

// peerFindings blames the peer only for what the network does not explain.
func (r *Report) peerFindings(c Subject) (findings []stack.Finding) {
	notReading, how := r.peerNotReading()
	midMessage, unanswered := r.message.age(r.Now), r.lateCall()
	if how == "" && midMessage < StallAge && unanswered == 0 && !r.Losing(r.Now) {
		return nil
	}
	name, tcp, silent := c.Name(), c.TCP(), r.heard.age(r.Now)
	_, advice := liveness(silent, tcp)
	switch {
	case blackHole(tcp) && (!r.Losing(r.Now) || silent >= 2*StallAge):
		return []stack.Finding{blackHoleFinding(name, tcp, max(notReading, midMessage, unanswered, StallAge))}
	case droppedHere(tcp):
		return []stack.Finding{droppedHereFinding(name, tcp)}
	case r.Losing(r.Now):
		findings = append(findings, r.lossFinding(name))
	case how != "" && linkIsTheLimit(tcp):
		return []stack.Finding{r.slowLinkFinding(name, tcp, notReading)}
	}
	explained := len(findings) > 0 && (tcp == nil || tcp.UnackedSegments > 0 || silent < 2*StallAge) && !r.NeedsCredit
	if midMessage >= StallAge && !explained && (tcp == nil || tcp.UnreadBytes == 0) { // else the delay is ours
		findings = append(findings, finding(stack.PeerStalledMidMessage, midMessage,
			fmt.Sprintf("%s stopped in the middle of a message, with %s to go. Its socket is dropped after %v.", name, size(r.Missing), r.Limits.Stall),
			"Check whether the peer's process is frozen or its link is down. Other peers go on meanwhile."))
	}
	if how != "" && !explained {
		findings = append(findings, finding(stack.PeerNotReading, notReading,
			fmt.Sprintf("%s %s%s. It was last heard %v ago.", name, how, r.describeQueue(), Tenths(silent)), advice))
	} else if unanswered > 0 {
		findings = append(findings, finding(stack.CallsUnanswered, unanswered,
			fmt.Sprintf("%s has not answered %s. The oldest, %s, was made %v ago.", name, english.Plural(r.Calls.Count, "call", ""), r.Calls.what(), Tenths(unanswered)),
			"The peer has the calls. Run `msgrctl why` there to see what holds them."))
	}
	return findings
}

// lateCall returns the age of the oldest call, or 0 if that is no stall.
func (r *Report) lateCall() time.Duration {
	age := clock.Age(r.Now, r.Calls.Since)
	if age < answerAge || r.replied.since != 0 && r.replied.age(r.Now) < answerAge && age < lateFactor*r.latency {
		return 0
	}
	return age
}

func (p Pending) what() string {
	if p.Method != "" {
		return "for " + p.Method
	}
	return fmt.Sprint("of type ", p.Type)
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
		stack.Deadlock, stack.DescriptorsExhausted, stack.RxPoolExhausted, stack.RouterBuffersExhausted, stack.CompletionsLate,
		stack.NetworkLosing, stack.NetworkSlow, stack.Reconnecting, stack.DialFailing, stack.PeerStalledMidMessage, stack.PeerNotReading,
		stack.CallsUnanswered, stack.SendBudgetExhausted, stack.HandlerSlow, stack.RequestsHeld, stack.RxChunksHeld,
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

// Age returns that of f.
func Age(f stack.Finding) time.Duration { return time.Duration(f.AgeSeconds * float64(time.Second)) }
