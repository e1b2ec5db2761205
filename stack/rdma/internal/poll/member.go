package poll

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// The member chooses the low 16 bits of a request's ID. Above them are its slot in the
// table and a generation number, which keeps a closed queue pair's completions from
// reaching the next user of the slot.
const (
	slotShift  = 16
	slotBits   = 20
	memberMask = ^uint64(1<<slotShift - 1)
)

// A Sink takes one queue pair's completions.
type Sink interface {
	// Complete is called by the holder of the polling role, and must not wait.
	Complete(run []verbs.Completion, now clock.Instant)
}

// A Member is one queue pair's place at a Dispatcher.
type Member struct {
	ID             uint64 // the high bits of the ID of each request and receive
	Reader, Writer Waiter
	sink           Sink
}

// A table finds members by ID, with no lock.
type table struct {
	slots atomic.Pointer[[]atomic.Pointer[Member]]

	mu         sync.Mutex // guards changes to slots, and the rest
	free       []int
	generation uint64
}

func slotOf(id uint64) int { return int(id >> slotShift & (1<<slotBits - 1)) }

// find returns the member that posted id, or nil if it is gone.
func (t *table) find(id uint64) *Member {
	if slots := *t.slots.Load(); slotOf(id) < len(slots) {
		if m := slots[slotOf(id)].Load(); m != nil && m.ID == id&memberMask {
			return m
		}
	}
	return nil
}

func (t *table) growLocked() error {
	old := *t.slots.Load()
	if len(old) == 1<<slotBits {
		return errors.New("too many queue pairs")
	}
	slots := make([]atomic.Pointer[Member], max(2*len(old), 16))
	for i := range old {
		slots[i].Store(old[i].Load())
	}
	for i := len(slots) - 1; i >= len(old); i-- {
		t.free = append(t.free, i)
	}
	t.slots.Store(&slots)
	return nil
}

// Join fills m in, and passes its completions to sink until Leave.
func (d *Dispatcher) Join(m *Member, sink Sink) error {
	t := &d.members
	t.mu.Lock()
	defer t.mu.Unlock()
	if d.IsStopped() {
		return errors.New("the device has failed")
	}
	if len(t.free) == 0 {
		if err := t.growLocked(); err != nil {
			return err
		}
	}
	slot := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	t.generation++
	m.ID, m.sink = (t.generation<<slotBits|uint64(slot))<<slotShift, sink
	for _, w := range []*Waiter{&m.Reader, &m.Writer} {
		w.dispatcher, w.wake = d, make(chan struct{}, 1)
	}
	(*t.slots.Load())[slot].Store(m)
	return nil
}

// Leave ends m's membership. A Complete that is under way may still finish.
func (d *Dispatcher) Leave(m *Member) {
	t := &d.members
	t.mu.Lock()
	defer t.mu.Unlock()
	(*t.slots.Load())[slotOf(m.ID)].Store(nil)
	t.free = append(t.free, slotOf(m.ID))
}

// Sinks returns the Sink of every member. After Stop the list is final, since Join then fails.
func (d *Dispatcher) Sinks() (sinks []Sink) {
	t := &d.members
	t.mu.Lock()
	defer t.mu.Unlock()
	slots := *t.slots.Load()
	for i := range slots {
		if m := slots[i].Load(); m != nil {
			sinks = append(sinks, m.sink)
		}
	}
	return sinks
}
