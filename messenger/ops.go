package messenger

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/history"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
)

// An Op describes an outgoing call or an incoming request. Its JSON form matches an entry
// of Ceph's dump_ops_in_flight.
type Op struct {
	Description string    `json:"description"`  // direction and peer, and the rpc method or the message's type and TID
	InitiatedAt time.Time `json:"initiated_at"` // when the call was made, or the request arrived
	Age         float64   `json:"age"`          // seconds since InitiatedAt
	Duration    float64   `json:"duration"`     // seconds that it took, or has taken so far
	Stages      OpStages  `json:"type_data"`
}

// OpStages lists the stages that an Op has reached, such as "received" and "handling".
type OpStages struct {
	Latest string    `json:"flag_point"` // the name of the last stage
	Events []OpEvent `json:"events"`     // oldest first
}

// An OpEvent records when an Op reached a stage.
type OpEvent struct {
	Event    string    `json:"event"` // the stage's name
	Time     time.Time `json:"time"`
	Duration float64   `json:"duration"` // seconds since the previous stage
}

const mostOpsShown = 1000

// OpsInFlight returns the calls that await a reply and the requests that are queued, being
// handled, or retained without a reply. oldest has at most 1000 of them, oldest first, and
// count is the total.
func (m *Messenger) OpsInFlight() (oldest []Op, count int) {
	var ops []history.Op
	keepOldest := func() {
		slices.SortFunc(ops, func(a, b history.Op) int { return cmp.Compare(a.Began(), b.Began()) })
		ops = ops[:min(len(ops), mostOpsShown)]
	}
	for _, c := range m.allConns() {
		open := c.openOps()
		count += len(open)
		slices.SortFunc(open, func(a, b openOp) int { return cmp.Compare(a.times[0], b.times[0]) })
		for _, o := range open[:min(len(open), mostOpsShown)] {
			ops = append(ops, c.describe(o, "", 0))
		}
		if len(ops) > 2*mostOpsShown {
			keepOldest()
		}
	}
	keepOldest()
	return m.show(ops, false), count
}

// HistoricOps returns the 20 slowest Ops that ended in the last ten minutes, slowest
// first. Ops that took less than 4 ms are not recorded.
func (m *Messenger) HistoricOps() []Op {
	var ops []history.Op
	for _, w := range m.workers {
		ops = append(ops, w.slowest.Expire(m.clock.Now())...)
	}
	slices.SortFunc(ops, history.SlowestFirst)
	return m.show(ops[:min(len(ops), history.KeptOps)], true)
}

func (m *Messenger) show(ops []history.Op, ended bool) []Op {
	shown, now := []Op{}, m.clock.Now()
	for _, o := range ops {
		age := (now - o.Began()).Seconds()
		op := Op{Description: o.Description, InitiatedAt: m.clock.Time(o.Began()), Age: age, Duration: age, Stages: OpStages{Latest: o.Latest().Name}}
		if ended {
			op.Duration = (o.Latest().At - o.Began()).Seconds()
		}
		for i, s := range o.Stages {
			op.Stages.Events = append(op.Stages.Events, OpEvent{s.Name, m.clock.Time(s.At), (s.At - o.Stages[max(i-1, 0)].At).Seconds()})
		}
		shown = append(shown, op)
	}
	return shown
}

// An openOp is an Op as it is copied under the Conn's lock, with no text.
type openOp struct {
	kind   opKind
	typ    uint16
	tid    uint64
	method string
	times  [2]time.Duration // of its first two stages; the second may be 0
}

type opKind struct{ name, first, second string }

var (
	callOp     = opKind{"call to", "initiated", "sent"}
	handledOp  = opKind{"request from", "received", "handling"}
	retainedOp = opKind{"request from", "received", "retained"}
)

func callAsOp(call *inbox.Call) openOp {
	o := openOp{kind: callOp, typ: call.Type, tid: call.TID, times: [2]time.Duration{call.Began}}
	if call.Seq != 0 {
		o.times[1] = call.Sent
	}
	return o
}

func retainedAsOp(r inbox.Request) openOp {
	return openOp{kind: retainedOp, typ: r.Type, tid: r.TID, times: [2]time.Duration{r.Arrived, r.Retained}}
}

func (c *Conn) heldAsOp(r inline.Request) openOp {
	return openOp{kind: handledOp, method: r.Method, times: [2]time.Duration{c.m.clock.Reading(r.Arrived)}}
}

func (c *Conn) openOps() (ops []openOp) {
	c.mu.Lock()
	for call := range c.in.Calls.All() {
		ops = append(ops, callAsOp(call))
	}
	current, retained := c.in.Current, false
	for r := range c.in.Requests.All() {
		ops, retained = append(ops, retainedAsOp(r)), retained || r.TID == current.TID
	}
	if current.IsMessage && !retained {
		ops = append(ops, openOp{kind: handledOp, typ: current.Type, tid: current.TID, times: [2]time.Duration{current.Arrived, cmp.Or(current.Since, current.Arrived)}})
	}
	for a := range c.in.Waiting {
		ops = append(ops, openOp{kind: handledOp, typ: a.Header.Type, tid: a.Header.TID, times: [2]time.Duration{a.At}})
	}
	holder := c.holder
	c.mu.Unlock()
	if holder != nil {
		for _, r := range holder.Held() {
			ops = append(ops, c.heldAsOp(r))
		}
	}
	return ops
}

// describe gives o its text, and its last stage if it has ended.
func (c *Conn) describe(o openOp, outcome string, end time.Duration) history.Op {
	what := cmp.Or(o.method, fmt.Sprintf("type %d, tid %d", o.typ, o.tid&^(callBit|acceptorBit)))
	op := history.Op{Description: fmt.Sprintf("%s %s at %s: %s", o.kind.name, c.peer, c.peer.Addr, what)}
	for _, s := range []history.Stage{{Name: o.kind.first, At: o.times[0]}, {Name: o.kind.second, At: o.times[1]}, {Name: outcome, At: end}} {
		if s.At != 0 {
			op.Stages = append(op.Stages, s)
		}
	}
	return op
}

// isNotable reports whether an Op of this length belongs in the history.
func (c *Conn) isNotable(length time.Duration) bool {
	return length >= clock.Slow && c.worker.slowest.Wants(length)
}

func (c *Conn) remember(o openOp, outcome string, end time.Duration) {
	c.worker.slowest.Add(c.describe(o, outcome, end))
}

// noteCall records the latency and outcome of a call that has ended.
func (c *Conn) noteCall(call *inbox.Call) {
	var end time.Duration
	outcome := "replied"
	if call.Reply != nil {
		end = max(call.Reply.At, call.Began)
		observe(&c.worker.counters.calls, call.Timed, end-call.Began)
	} else {
		outcome, end = "failed: "+call.Err.Error(), c.m.clock.Now()
	}
	if c.isNotable(end - call.Began) {
		c.remember(callAsOp(call), outcome, end)
	}
}

// noteHandled records a run of the Handler that was sampled, or may have been slow.
func (c *Conn) noteHandled(a *inbox.Arrival, timed clock.Sample, began time.Duration) {
	counters, end := &c.worker.counters, c.m.clock.Now()
	observe(&counters.handler, timed, end-began)
	observe(&counters.inboxWait, timed, began-a.At)
	counters.handlerTime.Add((end - began) * time.Duration(timed.Weight(end-began)))
	if c.isNotable(end - a.At) {
		c.remember(openOp{kind: handledOp, typ: a.Header.Type, tid: a.Header.TID, times: [2]time.Duration{a.At, began}}, "done", end)
	}
}

func (c *Conn) noteAnswered(r inbox.Request) {
	if end := c.m.clock.Now(); c.isNotable(end - r.Arrived) {
		c.remember(retainedAsOp(r), "replied", end)
	}
}
