// Package poll manages a completion queue: who polls it, who sleeps, and which
// connection each completion belongs to. It does not interpret completions.
//
// There is no dedicated polling goroutine, because a goroutine switch would double a
// short round trip. Polling is a role that one goroutine holds at a time, as in the
// leader/followers pattern. A reader or writer that has to wait takes the role if it
// is free, and dispatches everyone's completions until its own arrives. If the role is
// taken, it sleeps until the holder wakes it.
//
// A standby goroutine takes the role when nobody else does: at once if a sleeper
// expects traffic, and otherwise after a tick. That keeps credits and probes flowing
// while the application is not reading.
package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/spin"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	pollBatch = 32

	// sharedFor is how long a device counts as shared after two sockets were busy.
	sharedFor = 10 * time.Millisecond
)

// A Dispatcher polls a device's completion queue, and passes completions to its members.
type Dispatcher struct {
	device  verbs.Device
	spinner *spin.Spinner
	clock   clock.Clock
	fail    func(error)
	members table

	stopping atomic.Bool // mirrors stopped, and is cheap enough to check while spinning
	stopped  chan struct{}
	standby  sync.WaitGroup

	role   atomic.Uint64 // odd while held; incremented at each take and release
	parked atomic.Bool   // the holder is in Wait

	// The role's holder owns these.
	now      clock.Instant // when it took the role, last woke, or last served another
	leader   *Waiter       // nil if it is the standby goroutine
	spinPoll func() bool
	spun     bool // a spin found nothing, so do not spin again until a completion arrives
	batch    [pollBatch]verbs.Completion

	sleepers    atomic.Int32 // waiters asleep
	waking      atomic.Int32 // waiters woken that have yet to run
	busiest     atomic.Pointer[Member]
	sharedUntil atomic.Int64 // a clock.Instant

	kicks         chan struct{} // capacity 1
	standbyAsleep atomic.Bool   // only a kick wakes it

	draining atomic.Bool // drains is not empty
	mu       sync.Mutex  // guards drains
	drains   []chan struct{}
}

// New returns a Dispatcher. It calls fail, which must call Stop, when the device is dead.
func New(device verbs.Device, spinner *spin.Spinner, c clock.Clock, fail func(error)) *Dispatcher {
	d := &Dispatcher{device: device, spinner: spinner, clock: c, fail: fail, stopped: make(chan struct{}), kicks: make(chan struct{}, 1)}
	d.members.slots.Store(new([]atomic.Pointer[Member]))
	d.spinPoll = func() bool { return d.poll() || d.leader != nil && !d.leader.waiting() || d.IsStopped() }
	return d
}

// Start starts the standby goroutine.
func (d *Dispatcher) Start() { d.standby.Go(d.standBy) }

// Stop ends the standby goroutine and every Drain, and refuses new members.
func (d *Dispatcher) Stop() {
	if !d.stopping.Swap(true) {
		close(d.stopped)
	}
	d.device.Wake()
}

// Stopped is closed by Stop.
func (d *Dispatcher) Stopped() <-chan struct{} { return d.stopped }

// IsStopped reports whether Stop was called.
func (d *Dispatcher) IsStopped() bool { return d.stopping.Load() }

// Close stops the Dispatcher and takes the role for good, so that nobody polls a closed device.
func (d *Dispatcher) Close() {
	d.Stop()
	d.standby.Wait()
	for !d.takeRole() {
		d.device.Wake()
		time.Sleep(shortStandbyTick / 10)
	}
}

// Polling reports whether the role is held by a goroutine that is not asleep.
func (d *Dispatcher) Polling() bool { return !d.vacant() && !d.parked.Load() }

// Await returns once w, an armed Waiter of m, has been notified.
func (d *Dispatcher) Await(m *Member, w *Waiter) {
	if d.takeRole() {
		d.NoteBusy(m)
		d.leader = w
		for w.waiting() {
			sleepers := d.sleepers.Load()
			if !d.poll() && !d.idle(true) || !w.waiting() || d.hasSuccessor(sleepers) {
				break
			}
		}
		d.leaveRole()
	} else {
		d.NoteBusy(m)
	}
	if !w.waiting() || !w.state.CompareAndSwap(armed, asleep) {
		return
	}
	d.sleepers.Add(1)
	if d.vacant() {
		d.kick()
	}
	<-w.wake
	d.waking.Add(-1)
}

// PollIfVacant polls once, unless another goroutine is at it.
func (d *Dispatcher) PollIfVacant() {
	if d.takeRole() {
		d.poll()
		d.leaveRole()
	}
}

func (d *Dispatcher) vacant() bool { return d.role.Load()&1 == 0 }

func (d *Dispatcher) takeRole() bool {
	role := d.role.Load()
	if role&1 != 0 || !d.role.CompareAndSwap(role, role+1) {
		return false
	}
	d.now, d.spun = d.clock.Now(), false
	return true
}

func (d *Dispatcher) leaveRole() {
	now := d.now
	d.role.Add(1)
	if d.standbyAsleep.Load() || d.wanted(now) {
		d.kick()
	}
}

// wanted reports whether a goroutine that is not polling expects a completion soon, so
// that the role must not be left free. Readers asleep on idle sockets do not count,
// and so cost a busy socket nothing.
func (d *Dispatcher) wanted(now clock.Instant) bool {
	if d.draining.Load() {
		return true
	}
	if d.sleepers.Load() <= 0 {
		return false
	}
	m := d.busiest.Load()
	return int64(now) < d.sharedUntil.Load() ||
		m != nil && (m.Reader.state.Load() == asleep || m.Writer.state.Load() == asleep)
}

// NoteBusy records that m has traffic.
func (d *Dispatcher) NoteBusy(m *Member) {
	if d.busiest.Load() != m {
		d.changeBusiest(m)
	}
}

func (d *Dispatcher) changeBusiest(m *Member) {
	d.busiest.Store(m)
	d.sharedUntil.Store(int64(d.clock.Now().Add(sharedFor)))
	if d.vacant() && d.sleepers.Load() > 0 {
		d.kick()
	}
}

func (d *Dispatcher) kick() {
	select {
	case d.kicks <- struct{}{}:
	default:
	}
}

// poll handles one batch, and reports whether there was any.
func (d *Dispatcher) poll() bool {
	if d.draining.Load() {
		d.serveDrains()
		return true
	}
	return d.dispatch() > 0
}

func (d *Dispatcher) dispatch() int {
	n, err := d.device.Poll(d.batch[:])
	if err != nil {
		d.fail(err)
		return 0
	}
	for rest := d.batch[:n]; len(rest) > 0; {
		run := 1
		for run < len(rest) && (rest[run].ID^rest[0].ID)&memberMask == 0 {
			run++
		}
		if m := d.members.find(rest[0].ID); m != nil {
			m.sink.Complete(rest[:run], d.now)
		}
		rest, d.spun = rest[run:], false
	}
	return n
}

// idle yields, spins or sleeps after an empty poll. It returns true when there may be
// more to do, and false if the Dispatcher has stopped.
func (d *Dispatcher) idle(spin bool) bool {
	w := d.leader
	if d.waking.Load() > 0 {
		// A goroutine that was just woken is queued behind this one.
		runtime.Gosched()
		d.now = d.clock.Now()
		if d.spinPoll() {
			return !d.IsStopped()
		}
	}
	if spin && !d.spun {
		if d.spinner.Spin(0, d.spinPoll) {
			return !d.IsStopped()
		}
		d.spun = true
	}
	if d.IsStopped() {
		return false
	}
	if w != nil && !w.state.CompareAndSwap(armed, parked) {
		return true
	}
	d.parked.Store(true)
	err := d.device.Wait()
	d.parked.Store(false)
	if w != nil {
		w.state.CompareAndSwap(parked, armed)
	}
	d.now = d.clock.Now()
	if err != nil {
		d.fail(err)
	}
	return true
}

// hasSuccessor reports whether the holder has just woken the waiter of the only busy
// socket. The holder should then give up the role, so that the waiter can poll for
// itself. It also refreshes d.now.
func (d *Dispatcher) hasSuccessor(sleepersBefore int32) bool {
	d.now = d.clock.Now()
	return (d.waking.Load() > 0 || d.sleepers.Load() < sleepersBefore) && !d.wanted(d.now)
}
