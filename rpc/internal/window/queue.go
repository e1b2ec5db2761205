package window

import (
	"context"
	"errors"
	"sync"

	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// A Grant tells a sender the cost of all that was read, and how much may follow that. The zero Grant says nothing.
type Grant struct{ Read, Window int64 }

// An Item is a message that waits for its reader.
type Item struct {
	payload.Payload
	Size int  // on the wire
	Low  bool // it came at low priority
}

// A Queue holds what a stream has received. One goroutine at a time may wait on it.
type Queue struct {
	changed bell

	mu       sync.Mutex
	items    []Item
	first    int   // of the items, the next to read
	received int64 // these are costs since the stream began
	read     int64
	granted  Grant
	end      error // what Pop returns once the items are read
}

// Init must come first.
func (q *Queue) Init() { q.changed, q.granted = newBell(), Grant{Window: First} }

var (
	// ErrClosed is for a message after the end of its stream.
	ErrClosed = errors.New("a message came after the end of its stream")

	// ErrOverrun is for a message that the sender had no credit for.
	ErrOverrun = errors.New("a message came without credit")
)

// Push adds an item. After an error the caller still owns it.
func (q *Queue) Push(item Item) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.end != nil:
		return ErrClosed
	case q.received >= q.granted.Read+q.granted.Window:
		return ErrOverrun
	}
	if len(q.items) == cap(q.items) && q.first > len(q.items)/2 {
		n := copy(q.items, q.items[q.first:])
		clear(q.items[n:])
		q.items, q.first = q.items[:n], 0
	}
	q.items, q.received = append(q.items, item), q.received+int64(item.Size)+Overhead
	q.changed.ring()
	return nil
}

// Pop waits for the next item, which the caller then owns. The caller passes
// the Grant on to the sender. The error is that of Close or of ctx.
func (q *Queue) Pop(ctx context.Context, mayGrow bool) (Item, Grant, error) {
	for ; ; q.changed.wait(ctx) {
		if err := ctx.Err(); err != nil {
			return Item{}, Grant{}, err
		}
		q.mu.Lock()
		item, grant, ok := q.popLocked(mayGrow)
		end := q.end
		q.mu.Unlock()
		if ok {
			return item, grant, nil
		}
		if end != nil {
			return Item{}, Grant{}, end
		}
	}
}

func (q *Queue) popLocked(mayGrow bool) (item Item, grant Grant, ok bool) {
	if q.first == len(q.items) {
		return item, grant, false
	}
	item, q.items[q.first] = q.items[q.first], Item{}
	q.first, q.read = q.first+1, q.read+int64(item.Size)+Overhead
	var (
		keepsUp = q.first == len(q.items)
		untold  = q.read - q.granted.Read
		due     = untold >= grantEvery
		clears  = item.Low && keepsUp && untold >= payload.Large // the sender may go back to high priority
	)
	if q.end != nil || !due && !clears {
		return item, grant, true
	}
	if q.granted.Read = q.read; due && keepsUp && mayGrow {
		q.granted.Window = min(2*q.granted.Window, Largest)
	}
	return item, q.granted, true
}

// Close makes Pop return end, after the items that wait. Only the first call counts.
func (q *Queue) Close(end error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.end == nil {
		q.end = end
	}
	q.changed.ring()
}

// Detach follows Close, and leaves the Queue nothing that must be released.
func (q *Queue) Detach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := q.first; i < len(q.items); i++ {
		q.items[i].Detach()
	}
}

// Abort makes Pop return end at once. The caller owns the items that were waiting.
func (q *Queue) Abort(end error) (unread []Item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	unread, q.items, q.first, q.end = q.items[q.first:], nil, 0, end
	q.changed.ring()
	return unread
}
