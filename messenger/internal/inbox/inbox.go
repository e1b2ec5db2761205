// Package inbox holds what a Conn has received: the fragments of unfinished
// messages, the messages and events that wait for the handler, the requests that
// the application has not answered, and the calls that wait for their replies.
// It charges each message to its lane's window from the first byte until the
// handler returns.
//
// The Conn's lock guards an Inbox. It calls no handler and releases no memory:
// [Inbox.TakeDropped] hands that to the caller, for after unlocking.
package inbox

import (
	"fmt"
	"math"
	"time"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// An Inbox is the receiving side of a session.
type Inbox struct {
	Received uint64 // the number of the last frame taken
	Messages uint64 // whole ones, since the session began

	Busy    bool // a goroutine has the handling role
	Current Current
	Handled uint64

	Calls    Calls
	Requests Requests

	maxMessage int
	ranked     bool
	closed     bool
	windows    [flow.Lanes]flow.Window
	unfinished [flow.Lanes][]*Arrival // the one that began last ends first

	waiting queue.List[Arrival]
	count   int // of the messages among them
	dropped []*Arrival
}

// Current describes what the handler has.
type Current struct {
	Active, IsMessage bool
	Type, Priority    uint16
	TID               uint64
	Arrived           time.Duration
	Since             time.Duration // 0 while the handler runs on the reader's goroutine
}

// Config says how a session receives.
type Config struct {
	Budget            *flow.Budget
	Holder            flow.Holder
	Limit, MaxMessage int
	Ranked            bool
}

// Init prepares an empty Inbox.
func (b *Inbox) Init(c Config) {
	*b = Inbox{maxMessage: c.MaxMessage, ranked: c.Ranked}
	for i := range b.windows {
		b.windows[i] = flow.NewWindow(c.Budget.Account(c.Holder, flow.Lane(i)), c.Limit)
	}
}

// Window returns the window of a lane.
func (b *Inbox) Window(l flow.Lane) *flow.Window { return &b.windows[l] }

// Renew promises the peer more credit where that is due, and reports whether it did.
func (b *Inbox) Renew() bool {
	if b.closed {
		b.windows[flow.Requests].Settle()
		b.windows[flow.Replies].Settle()
		return false
	}
	requests, replies := &b.windows[flow.Requests], &b.windows[flow.Replies]
	renewed := requests.Due() && requests.Renew()
	return replies.Due() && replies.Renew() || renewed
}

// Closed reports whether the peer may be waiting for credit.
func (b *Inbox) Closed() bool {
	return (b.windows[flow.Requests].Closed() || b.windows[flow.Replies].Closed()) && !b.closed
}

// Covers returns an error if a frame of this size overruns the lane's window.
func (b *Inbox) Covers(l flow.Lane, size int) error {
	if promise := b.windows[l].Promise(); size+flow.Overhead > promise && !b.closed {
		return fmt.Errorf("%w: %d bytes, with a window of %d", msgr2.ErrMalformed, size, max(promise-flow.Overhead, 0))
	}
	return nil
}

// Add takes a frame from a peer that keeps to windows. It returns the message,
// if that is whole now, for Begin, Push or Pass. After an error the caller still owns a.
func (b *Inbox) Add(a *Arrival, l flow.Lane) (whole *Arrival, err error) {
	w := &b.windows[l]
	if a.cost > w.Promise() {
		return nil, b.Covers(l, a.Size)
	}
	whole = a
	if a.Header.Remaining != 0 || a.Header.Flags&msgr2.Continues != 0 {
		if whole, err = b.addFragment(a, l); err != nil {
			return nil, err
		}
	}
	if w.Arrive(a.Size + flow.Overhead); whole != nil {
		w.Complete(whole.cost)
		b.Messages++
	}
	return whole, nil
}

func (b *Inbox) addFragment(a *Arrival, l flow.Lane) (whole *Arrival, err error) {
	begun, w, remaining := b.unfinished[l], &b.windows[l], int64(a.Header.Remaining)
	if remaining != 0 && a.Size < flow.LeastFragment {
		return nil, fmt.Errorf("%w: a fragment of %d bytes, under the least of %d", msgr2.ErrMalformed, a.Size, flow.LeastFragment)
	}
	if a.Header.Flags&msgr2.Continues == 0 {
		switch size := int64(a.Size) + remaining; {
		case size > int64(b.maxMessage):
			return nil, fmt.Errorf("%w: a message of %d bytes, over the limit of %d", msgr2.ErrTooLarge, size, b.maxMessage)
		case len(begun) == flow.MostUnfinished:
			return nil, fmt.Errorf("%w: more than %d unfinished messages", msgr2.ErrMalformed, flow.MostUnfinished)
		}
		a.last, a.dataSize, b.unfinished[l] = a, a.placed+a.Data.Len(), append(begun, a)
		w.Expect(costToCome(a.Header.Remaining))
		return nil, nil
	}
	if len(begun) == 0 || a.Size == 0 || int64(begun[len(begun)-1].Header.Remaining) != int64(a.Size)+remaining {
		return nil, fmt.Errorf("%w: a fragment that continues no message", msgr2.ErrMalformed)
	}
	first := begun[len(begun)-1]
	w.Expect(costToCome(a.Header.Remaining) - costToCome(first.Header.Remaining))
	first.Header.Remaining, first.cost, first.At = a.Header.Remaining, first.cost+a.cost, a.At
	first.dataSize += a.placed + a.Data.Len()
	if first.last.more, first.last = a, a; remaining != 0 {
		return nil, nil
	}
	begun[len(begun)-1], b.unfinished[l] = nil, begun[:len(begun)-1]
	return first, nil
}

// costToCome estimates the cost of the rest of a message, guessing at the number of
// fragments. If there are more, the window grows to cover them.
func costToCome(remaining uint32) int {
	return int(remaining) + (int(remaining)+flow.PacedFragment-1)/flow.PacedFragment*flow.Overhead
}

// Unfinished returns how many bytes are missing from messages for which the peer has credit.
func (b *Inbox) Unfinished() (missing int) {
	for l, begun := range b.unfinished {
		for _, a := range begun {
			if !b.windows[l].Closed() {
				missing += int(a.Header.Remaining)
			}
		}
	}
	return missing
}

// Begun returns the number of messages for the handler that have begun to arrive.
func (b *Inbox) Begun() int { return len(b.unfinished[flow.Requests]) }

// Pass frees the window of a whole message that does not go to the handler.
func (b *Inbox) Pass(a *Arrival, l flow.Lane) { b.windows[l].Drop(a.cost) }

// Push queues a for the handler.
func (b *Inbox) Push(a *Arrival) {
	rank := 0
	if b.ranked {
		rank = int(a.Header.Priority)
	}
	b.waiting.Push(&a.place, a, rank)
	b.count++
}

// PushEvent queues an event behind all that waits or, if it is the first of the
// session, ahead of all that may come.
func (b *Inbox) PushEvent(a *Arrival, first bool) {
	rank := 0
	if first {
		rank = math.MaxInt
	}
	b.waiting.Push(&a.place, a, rank)
}

// EndsWith reports whether this event is the last thing that waits.
func (b *Inbox) EndsWith(event int) bool {
	last := b.waiting.Last()
	return last != nil && last.Event == event
}

// Pop returns what the handler gets next, or nil.
func (b *Inbox) Pop() *Arrival {
	a := b.waiting.First()
	if a == nil {
		return nil
	}
	if b.waiting.Remove(&a.place); a.Event == 0 {
		b.count--
	}
	return a
}

// Begin says that the handler gets a.
func (b *Inbox) Begin(a *Arrival, since time.Duration) {
	h, c := &a.Header, &b.Current
	c.Active, c.IsMessage, c.Type, c.Priority, c.TID, c.Arrived, c.Since = true, a.Event == 0, h.Type, h.Priority, h.TID, a.At, since
	b.windows[flow.Requests].Begin(a.cost)
}

// End says that the handler has returned, if it had anything.
func (b *Inbox) End() {
	if b.Current.Active {
		b.Current, b.Handled = Current{}, b.Handled+1
		b.windows[flow.Requests].End()
	}
}

// Len returns the number of messages that wait for the handler.
func (b *Inbox) Len() int { return b.count }

// Waiting yields those messages.
func (b *Inbox) Waiting(yield func(*Arrival) bool) {
	for a := b.waiting.First(); a != nil && (a.Event != 0 || yield(a)); {
		a = a.place.Next()
	}
}

// Oldest returns the earlier arrival time of the first and the last queued item, or 0 if
// there is none. With priorities, the first need not be the oldest.
func (b *Inbox) Oldest() time.Duration {
	if b.waiting.First() == nil {
		return 0
	}
	return min(b.waiting.First().At, b.waiting.Last().At)
}

// Held returns the memory that the Inbox is charged with.
func (b *Inbox) Held() int { return b.windows[flow.Requests].Held() + b.windows[flow.Replies].Held() }

// DropWaiting drops the messages that wait, keeps the events, and returns how many it dropped.
func (b *Inbox) DropWaiting() (dropped int) {
	for next := b.waiting.First(); next != nil; {
		a := next
		if next = a.place.Next(); a.Event == 0 {
			b.waiting.Remove(&a.place)
			b.Pass(a, flow.Requests)
			b.dropped = append(b.dropped, a)
		}
	}
	dropped, b.count = b.count, 0
	return dropped
}

// Close says that nothing more will arrive. The messages that wait stay.
func (b *Inbox) Close() {
	b.closed = true
	for l := range b.windows {
		b.windows[l].Close()
		b.dropped, b.unfinished[l] = append(b.dropped, b.unfinished[l]...), nil
	}
}

// TakeDropped returns the Arrivals that the caller must release.
func (b *Inbox) TakeDropped() (dropped []*Arrival) {
	if b.dropped != nil {
		dropped, b.dropped = b.dropped, nil
	}
	return dropped
}
