package shm

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A mailbox carries work from the goroutines that post to the one that polls.
type mailbox struct {
	filled atomic.Bool
	woken  atomic.Bool
	parked atomic.Bool // a Wait has to be interrupted to see the other two

	mu    sync.Mutex   // guards the rest and queuePair.called; no lock is taken under it
	ended []ended      // bounded by the send depths
	calls []*queuePair // pairs to be watched again
}

// An ended is the completion of a request.
type ended struct {
	id      uint64
	status  verbs.Status
	pair    *queuePair
	retired uint64 // the pair's requests up to and including this one
}

func (d *device) complete(e ended) {
	m := &d.mailbox
	m.mu.Lock()
	m.ended = append(m.ended, e)
	m.filled.Store(true)
	m.mu.Unlock()
	d.interrupt()
}

// call makes the next Poll watch q. It does not interrupt a Wait.
func (d *device) call(q *queuePair) {
	m := &d.mailbox
	m.mu.Lock()
	if !q.called {
		q.called = true
		m.calls = append(m.calls, q)
		m.filled.Store(true)
	}
	m.mu.Unlock()
}

// alert is like call, but also interrupts a Wait, because q has work now.
func (d *device) alert(q *queuePair) {
	d.call(q)
	d.interrupt()
}

func (d *device) Wake() {
	d.mailbox.woken.Store(true)
	d.interrupt()
}

// interrupt ends a Wait by its deadline, which takes no system call.
func (d *device) interrupt() {
	if parked := &d.mailbox.parked; parked.Load() && parked.Swap(false) {
		_ = d.file.SetReadDeadline(time.Unix(1, 0)) // fails only after Close
	}
}

func (d *device) collectLocked() {
	m := &d.mailbox
	m.mu.Lock()
	defer m.mu.Unlock()
	m.filled.Store(false)
	d.ended = append(d.ended, m.ended...)
	m.ended = m.ended[:0]
	for _, q := range m.calls {
		q.called = false
		d.watchLocked(q)
	}
	clear(m.calls)
	m.calls = m.calls[:0]
}
