package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// OwnHop describes what holds up the peer's requests in this process. ok is false if
// nothing has for StallAge. waits is the number of overdue calls made on behalf of those
// requests.
func (r *Report) OwnHop(findings []stack.Finding, waits int) (hop msgr2.Hop, ok bool) {
	running, kept := clock.Age(r.Now, r.HandlerSince), clock.Age(r.Now, r.Kept.Since)
	has := func(cause stack.Cause) bool {
		return slices.ContainsFunc(findings, func(f stack.Finding) bool { return f.Cause == cause })
	}
	switch {
	case running >= StallAge:
		return msgr2.Hop{Cause: string(stack.HandlerSlow), Age: running, Blocked: true, Doing: fmt.Sprint("its handler is on a message of type ", r.HandlerType)}, true
	case kept >= StallAge:
		return msgr2.Hop{Cause: string(stack.RequestsHeld), Age: kept, Blocked: waits >= r.Kept.Count,
			Doing: fmt.Sprintf("it holds %s with no reply, the oldest %s", english.Plural(r.Kept.Count, "request", ""), r.Kept.what())}, true
	case has(stack.HandlerSlow):
		return msgr2.Hop{Cause: string(stack.HandlerSlow), Age: clock.Age(r.Now, r.OldestArrival), Doing: fmt.Sprintf("its handler is %d messages behind", r.Waiting)}, true
	case has(stack.RxPoolExhausted):
		return msgr2.Hop{Cause: string(stack.RxPoolExhausted), Age: clock.Age(r.Now, r.starved), Doing: "its memory for receiving has run out"}, true
	}
	return hop, false
}

// SilentHop describes a peer that is waited for and does not say why. findings are those of its Conn.
func (r *Report) SilentHop(findings []stack.Finding, c Subject) msgr2.Hop {
	state, _ := liveness(r.heard.age(r.Now), c.TCP())
	hop := msgr2.Hop{Cause: string(stack.CallsUnanswered), Age: clock.Age(r.Now, r.Calls.Since), Doing: "it gives no reason; " + state}
	for _, f := range findings {
		doing, ok := map[stack.Cause]string{
			stack.Reconnecting: "it cannot be reached", stack.NetworkLosing: "packets to it are lost", stack.NetworkSlow: "the path to it is slow",
			stack.PeerNotReading: "it does not read; " + state,
		}[f.Cause]
		if ok {
			return msgr2.Hop{Cause: string(f.Cause), Age: Age(f), Doing: doing}
		}
	}
	return hop
}

// Extend returns own followed by rest, the story of what own waits for. If rest leads back
// to own, the story is cut there, and circle reports whether every hop is blocked, which
// is a deadlock.
func Extend(own msgr2.Hop, rest msgr2.Story) (story msgr2.Story, circle bool) {
	back := slices.IndexFunc(rest, func(h msgr2.Hop) bool { return h.ID == own.ID })
	if back < 0 {
		return append(msgr2.Story{own}, rest...), false
	}
	story = append(msgr2.Story{own}, rest[:back+1]...)
	last := &story[len(story)-1]
	if circle = !slices.ContainsFunc(story[:len(story)-1], func(h msgr2.Hop) bool { return !h.Blocked }); circle {
		last.Cause, last.Doing, last.Age = string(stack.Deadlock), "it is in this chain already, so they wait for each other", own.Age
	}
	return story, circle
}

// Follow adds to f where its wait leads. The text of a Hop comes from a peer, so it is
// quoted as a claim.
func Follow(f *stack.Finding, story msgr2.Story) {
	last := story[len(story)-1]
	f.WaitsFor, f.Hops = last.Addr, len(story)
	told := "It reports"
	if last.ID == 0 {
		told = "As seen from the hop before"
	}
	f.Detail += fmt.Sprintf(" The wait leads to %s. %s: %q, for %v (%s).", Path(story), told, last.Doing, Tenths(last.Age), last.Cause)
	f.Advice = fmt.Sprintf("The cause is not here. Look at %s at %s.", last.Name, last.Addr)
	if last.Cause == string(stack.Deadlock) {
		f.Advice = DeadlockAdvice
	}
}

// DeadlockAdvice says what to do about a circle of waits.
const DeadlockAdvice = "Break the circle: give the calls a deadline, or have one handler Retain its message and wait on another goroutine."

// Path lists the hops of a story.
func Path(story msgr2.Story) string {
	var hops []string
	for _, h := range story {
		hops = append(hops, fmt.Sprintf("%s at %s", h.Name, h.Addr))
	}
	return strings.Join(hops, " > ")
}
