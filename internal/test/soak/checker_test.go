//go:build linux

package soak

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/asyncmsgr/msgr/stack"
)

// play enters one call's runs and its outcome, and returns all that the ledger finds wrong.
func play(l *ledger, call uint64, ran []string, o outcome) (wrong string) {
	var entries []entry
	for _, name := range ran {
		entries = append(entries, entry{Call: call, Ran: name})
	}
	for _, e := range append(entries, entry{Call: call, Outcome: &o}) {
		if err := l.add(e); err != nil {
			wrong += err.Error()
		}
	}
	return wrong
}

func TestLedgerJudgesOutcomes(t *testing.T) {
	const unexplained, offRoute = "nothing explains", "not from one run"
	all := []string{"front-a", "middle-b", "back-a"}
	lost := func(began, ended time.Duration) outcome {
		return outcome{Code: codes.Unavailable, Began: began, Ended: ended}
	}
	for name, tt := range map[string]struct {
		ran     []string
		outcome outcome
		want    string
	}{
		"a success":                        {all, outcome{Route: all}, ""},
		"a success that skipped a tier":    {all[:2], outcome{Route: all}, offRoute},
		"an answer of another server":      {all, outcome{Route: []string{"front-a", "middle-a", "back-a"}}, offRoute},
		"a second run at the same server":  {append(all[:3:3], "back-a"), outcome{Route: all}, "ran again"},
		"a second run of a failed call":    {append(all[:2:2], "middle-a"), lost(15, 16), "ran again"},
		"a refusal":                        {all, outcome{Code: codes.FailedPrecondition, Refused: true, Route: all}, ""},
		"a refusal that became a success":  {all, outcome{Refused: true, Route: all}, unexplained},
		"a held call that succeeded":       {all, outcome{Held: true, Route: all}, unexplained},
		"a cancellation":                   {nil, outcome{Code: codes.Canceled, Cancelled: true}, ""},
		"a cancellation by nobody":         {nil, outcome{Code: codes.Canceled}, unexplained},
		"a short deadline":                 {nil, outcome{Code: codes.DeadlineExceeded, Hurried: true, Expired: true}, ""},
		"a deadline that came early":       {nil, outcome{Code: codes.DeadlineExceeded, Hurried: true}, unexplained},
		"a hang, even in an outage":        {nil, outcome{Code: codes.DeadlineExceeded, Expired: true, Began: 15, Ended: 16}, unexplained},
		"a late return":                    {nil, outcome{Code: codes.Canceled, Cancelled: true, Overdue: 4 * time.Second}, "outlived"},
		"a loss at the victim":             {all, lost(5, 15), ""},
		"a loss on the way to the victim":  {all[:1], lost(15, 25), ""},
		"a loss at the other replica":      {[]string{"front-a", "middle-a"}, lost(15, 16), unexplained},
		"a loss before the outage":         {all, lost(5, 9), unexplained},
		"a loss after the outage":          {all, lost(21, 22), unexplained},
		"a status that no outage explains": {all, outcome{Code: codes.Internal, Began: 15, Ended: 16}, unexplained},
	} {
		l := newLedger()
		l.beginOutage(10, "middle-b")
		l.endOutage(20)
		if got := play(l, 1, tt.ran, tt.outcome); (got == "") != (tt.want == "") || !strings.Contains(got, tt.want) {
			t.Errorf("%s: got %q, want %q", name, got, tt.want)
		}
	}
}

func TestLedgerPassesOnWhatAProcessSaw(t *testing.T) {
	if err := newLedger().add(entry{Wrong: "wrong bytes"}); err == nil {
		t.Error("got no error")
	}
}

func TestTrafficMustResumeOnEveryHop(t *testing.T) {
	l := newLedger()
	for call, servers := range []string{"front-a middle-a back-a", "front-a middle-b back-a", "front-b middle-a back-b", "front-b middle-b back-b"} {
		if l.flowsSince(0) == nil {
			t.Errorf("traffic flows after only %d calls", call)
		}
		play(l, uint64(call), strings.Fields(servers), outcome{Began: 1, Route: strings.Fields(servers)})
	}
	if err := l.flowsSince(0); err != nil {
		t.Error(err)
	}
	if l.flowsSince(2) == nil {
		t.Error("calls from before the fault count as traffic")
	}
}

func TestDamagedMessagesAreNoticed(t *testing.T) {
	type arrival struct{ body, bulk []byte }
	sent := []message{{seed: 1, body: 9, bulk: 99}, {seed: 2, body: 9, bulk: 99}}
	for name, damage := range map[string]func([]arrival) []arrival{
		"none":              func(a []arrival) []arrival { return a },
		"a bit of the body": func(a []arrival) []arrival { a[0].body[8] ^= 1; return a },
		"a bit of the bulk": func(a []arrival) []arrival { a[1].bulk[98] ^= 1; return a },
		"lost bulk":         func(a []arrival) []arrival { a[0].bulk = nil; return a },
		"out of order":      func(a []arrival) []arrival { slices.Reverse(a); return a },
		"one too few":       func(a []arrival) []arrival { return a[:1] },
		"one too many":      func(a []arrival) []arrival { return append(a, a[1]) },
	} {
		var arrivals []arrival
		for _, m := range sent {
			arrivals = append(arrivals, arrival{m.makeBody(), m.makeBulk(onHeap).AppendTo(nil)})
		}
		want, noticed := expectation(sent), false
		for _, a := range damage(arrivals) {
			noticed = want.next(a.body, stack.Buffers{stack.Borrow(a.bulk)}) != nil || noticed
		}
		if noticed = want.end() != nil || noticed; noticed != (name != "none") {
			t.Errorf("%s: noticed is %v", name, noticed)
		}
	}
}

func TestGrowthIsNoticed(t *testing.T) {
	first := usage{HeapKiB: 2000, ResidentKiB: 30000, Goroutines: 20, Descriptors: 20}
	if err := first.grownFrom(first); err != nil {
		t.Error(err)
	}
	for _, last := range []usage{{HeapKiB: 5000}, {ResidentKiB: 70000}, {Goroutines: 23}, {Descriptors: 23}} {
		if last.grownFrom(first) == nil {
			t.Errorf("%v passes for flat", last)
		}
	}
}
