//go:build linux

package soak

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

// maxOverdue is far below the length of a freeze, and above what a busy machine adds.
const maxOverdue = 3 * time.Second

// A route is the server of each tier that has begun a call.
type route [len(tiers)]string

// A hop is a caller and a server.
type hop struct{ from, to string }

// An outage is a fault that may fail calls, from its start until the chain has recovered.
type outage struct {
	from, until time.Duration
	victim      string // empty if it is the network
}

// A ledger judges the journal. It is safe for concurrent use.
type ledger struct {
	mu      sync.Mutex
	routes  map[uint64]route // never forgotten, since a second run may come late
	outages []outage
	served  map[hop]time.Duration // when the latest success over it began
	tally   tally
}

type tally struct {
	succeeded map[kind]int
	failed    map[codes.Code]int // with good reason
	wrong     int
	overdue   time.Duration // the worst
}

func newLedger() *ledger {
	return &ledger{
		routes: map[uint64]route{}, served: map[hop]time.Duration{},
		tally: tally{succeeded: map[kind]int{}, failed: map[codes.Code]int{}},
	}
}

// add returns what is wrong with e, if anything.
func (l *ledger) add(e entry) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.routes[e.Call]
	switch {
	case e.Outcome != nil:
		if err = l.judgeLocked(e.Outcome, r); err != nil {
			err = fmt.Errorf("%w: %+v", err, *e.Outcome)
		}
	case e.Ran == "":
		err = errors.New(e.Wrong)
	case r[tierOf(e.Ran)] != "":
		err = fmt.Errorf("it ran again at %s", e.Ran)
	default:
		r[tierOf(e.Ran)] = e.Ran
		l.routes[e.Call] = r
	}
	if err != nil {
		l.tally.wrong++
		return fmt.Errorf("call %d, which ran at %q: %w", e.Call, r, err)
	}
	return nil
}

func (l *ledger) judgeLocked(o *outcome, r route) error {
	if l.tally.overdue = max(l.tally.overdue, o.Overdue); o.Overdue > maxOverdue {
		return errors.New("it outlived its context")
	}
	switch {
	case o.Code == codes.OK && !o.Refused && !o.Held, o.Code == codes.FailedPrecondition && o.Refused:
		if !slices.Equal(o.Route, r[:]) {
			return errors.New("its answer is not from one run at each tier")
		}
	case o.Code == codes.Canceled && o.Cancelled:
	case o.Code == codes.DeadlineExceeded && o.Hurried && o.Expired:
	case o.Code == codes.Unavailable && slices.ContainsFunc(l.outages, func(f outage) bool { return f.explains(o, r) }):
	default:
		return errors.New("nothing explains its status")
	}
	if o.Code != codes.OK {
		l.tally.failed[o.Code]++
		return nil
	}
	l.tally.succeeded[o.Kind]++
	from := loadName
	for _, to := range r {
		l.served[hop{from, to}] = max(l.served[hop{from, to}], o.Began)
		from = to
	}
	return nil
}

// explains reports whether the call was open during f, and may have been sent to its victim.
func (f outage) explains(o *outcome, r route) bool {
	if o.Ended < f.from || o.Began > f.until {
		return false
	}
	return f.victim == "" || r[tierOf(f.victim)] == "" || r[tierOf(f.victim)] == f.victim
}

// beginOutage lets calls fail from the given time on, until endOutage.
func (l *ledger) beginOutage(at time.Duration, victim string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages = append(l.outages, outage{at, math.MaxInt64, victim})
}

func (l *ledger) endOutage(at time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages[len(l.outages)-1].until = at
}

// flowsSince returns an error unless every hop has carried a success that began after t.
func (l *ledger) flowsSince(t time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	callers := []string{loadName}
	for tier := range tiers {
		for _, from := range callers {
			for _, to := range replicas(tier) {
				if l.served[hop{from, to}] <= t {
					return fmt.Errorf("no call has succeeded from %s to %s", from, to)
				}
			}
		}
		callers = replicas(tier)
	}
	return nil
}
