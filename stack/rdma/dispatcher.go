package rdma

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	pollBatch = 32

	// Where nobody is known to wait for traffic, the standby goroutine takes the
	// role once it has lain vacant for a tick. While readers keep taking it and
	// none sleeps, the tick lengthens: each one wakes a thread that may displace them.
	shortStandbyTick = time.Millisecond
	longStandbyTick  = 16 * time.Millisecond

	// sharedFor is how long a device counts as shared after two sockets were busy.
	sharedFor = 10 * time.Millisecond

	// drainBatches bounds a drain, should other sockets keep the queue from emptying.
	drainBatches = 1 << 14
)

// A dispatcher polls a device's completion queue and passes completions to
// their sockets.
//
// Polling is a role, not a goroutine. A reader or writer that has to wait takes
// it if it is vacant, so that its own completion reaches it with no goroutine
// switch; otherwise it sleeps until the holder wakes it. A standby goroutine
// fills the gaps: at once if a sleeper expects traffic, and else after a tick,
// so that credits and probes flow while the application reads nothing.
type dispatcher struct {
	device *device

	role   atomic.Uint64 // odd while held; rises at each change of hands
	parked atomic.Bool   // the holder is in Wait

	// The role's holder owns these.
	now      instant // when it took the role, last woke, or last served another
	leader   *waiter // nil if it is the standby goroutine
	spinPoll func() bool
	batch    [pollBatch]verbs.Completion

	sleepers    atomic.Int32 // waiters asleep
	waking      atomic.Int32 // waiters woken that have yet to run
	busiest     atomic.Pointer[socket]
	sharedUntil atomic.Int64 // an instant

	kicks         chan struct{} // capacity 1
	standbyAsleep atomic.Bool   // only a kick wakes it

	draining atomic.Bool // drains is not empty
	mu       sync.Mutex  // guards drains
	drains   []chan struct{}
}

func (d *dispatcher) init(dev *device) {
	d.device, d.kicks = dev, make(chan struct{}, 1)
	d.spinPoll = func() bool { return d.poll() || d.leader != nil && !d.leader.waiting() }
}

// The states of a waiter.
const (
	running uint32 = iota
	armed          // about to wait, or spinning
	asleep         // on its channel
	parked         // in the device's Wait
)

// A waiter is where one socket's reader, or its writer, waits. It is armed
// under the socket's lock, and notified after any change that it may await.
type waiter struct {
	dispatcher *dispatcher
	state      atomic.Uint32
	wake       chan struct{} // capacity 1
}

func (w *waiter) arm()          { w.state.Store(armed) }
func (w *waiter) waiting() bool { return w.state.Load() != running }

// notify ends the wait, if there is one. It takes no lock and never blocks.
func (w *waiter) notify() {
	if !w.waiting() {
		return
	}
	switch w.state.Swap(running) {
	case asleep:
		w.dispatcher.sleepers.Add(-1)
		w.dispatcher.waking.Add(1)
		w.wake <- struct{}{}
	case parked:
		w.dispatcher.device.verbs.Wake()
	}
}

// await returns once w, a waiter of s, has been notified.
func (d *dispatcher) await(s *socket, w *waiter) {
	if d.takeRole() {
		d.leader = w
		d.noteBusy(s, d.now)
		for w.waiting() {
			sleepers := d.sleepers.Load()
			if !d.poll() && !d.idle(true) || !w.waiting() || d.hasSuccessor(sleepers) {
				break
			}
		}
		d.leaveRole()
	} else {
		d.noteBusy(s, s.stack.now())
	}
	if !w.state.CompareAndSwap(armed, asleep) {
		return
	}
	d.sleepers.Add(1)
	if d.vacant() {
		d.kick()
	}
	<-w.wake
	d.waking.Add(-1)
}

// pollIfVacant polls once, unless another goroutine is at it.
func (d *dispatcher) pollIfVacant() bool {
	if !d.takeRole() {
		return false
	}
	found := d.poll()
	d.leaveRole()
	return found
}

func (d *dispatcher) vacant() bool { return d.role.Load()&1 == 0 }

func (d *dispatcher) takeRole() bool {
	role := d.role.Load()
	if role&1 != 0 || !d.role.CompareAndSwap(role, role+1) {
		return false
	}
	d.now = d.device.stack.now()
	return true
}

func (d *dispatcher) leaveRole() {
	now := d.now
	d.role.Add(1)
	if d.standbyAsleep.Load() || d.wanted(now) {
		d.kick()
	}
}

// wanted reports whether somebody who cannot poll expects a completion soon.
// The sleeping readers of idle sockets do not, so they cost a busy one nothing.
func (d *dispatcher) wanted(now instant) bool {
	if d.draining.Load() {
		return true
	}
	if d.sleepers.Load() <= 0 {
		return false
	}
	s := d.busiest.Load()
	return int64(now) < d.sharedUntil.Load() ||
		s != nil && (s.reader.state.Load() == asleep || s.writer.state.Load() == asleep)
}

// noteBusy records that s has traffic.
func (d *dispatcher) noteBusy(s *socket, now instant) {
	if d.busiest.Load() == s {
		return
	}
	d.busiest.Store(s)
	d.sharedUntil.Store(int64(now.add(sharedFor)))
	if d.vacant() && d.sleepers.Load() > 0 {
		d.kick()
	}
}

func (d *dispatcher) kick() {
	select {
	case d.kicks <- struct{}{}:
	default:
	}
}

// poll handles one batch, and reports whether there was any.
func (d *dispatcher) poll() bool {
	if d.draining.Load() {
		d.serveDrains()
		return true
	}
	return d.dispatch() > 0
}

func (d *dispatcher) dispatch() int {
	n, err := d.device.verbs.Poll(d.batch[:])
	if err != nil {
		d.device.die(err)
		return 0
	}
	for rest := d.batch[:n]; len(rest) > 0; {
		run := 1
		for run < len(rest) && (rest[run].ID^rest[0].ID)&socketMask == 0 {
			run++
		}
		if s := d.device.owner(rest[0].ID); s != nil {
			s.complete(rest[:run], d.now)
		}
		rest = rest[run:]
	}
	return n
}

// idle follows an empty poll. It returns when there may be more to do, or
// false if the device is dead.
func (d *dispatcher) idle(spin bool) bool {
	st, w := d.device.stack, d.leader
	if d.waking.Load() > 0 {
		// A goroutine that was just woken is queued behind this one.
		runtime.Gosched()
		d.now = st.now()
		if d.spinPoll() {
			return true
		}
	}
	if spin && st.spinner.Spin(0, d.spinPoll) {
		return true
	}
	if d.device.isDead() {
		return false
	}
	if w != nil && !w.state.CompareAndSwap(armed, parked) {
		return true
	}
	d.parked.Store(true)
	err := d.device.verbs.Wait()
	d.parked.Store(false)
	if w != nil {
		w.state.CompareAndSwap(parked, armed)
	}
	d.now = st.now()
	if err != nil {
		d.device.die(err)
	}
	return true
}

// standBy is the standby goroutine.
func (d *dispatcher) standBy() {
	tick := shortStandbyTick
	timer := time.NewTimer(tick)
	defer timer.Stop()
	seen := d.role.Load()
	for {
		ticked := false
		select {
		case <-d.device.dead:
			return
		case <-d.kicks:
		case <-timer.C:
			ticked = true
		}
		d.standbyAsleep.Store(false)
		stuck := ticked && d.role.Load() == seen
		if stuck || d.sleepers.Load() > 0 {
			tick = shortStandbyTick
		} else if ticked {
			tick = min(2*tick, longStandbyTick)
		}
		if (stuck || d.wanted(d.device.stack.now())) && d.takeRole() {
			d.fillIn()
		} else if stuck {
			// One holder has had the role for a whole tick, and is likely parked.
			// It kicks as it leaves, so an idle stack needs no timer.
			if d.standbyAsleep.Store(true); d.role.Load() == seen {
				continue
			}
		}
		seen = d.role.Load()
		timer.Reset(tick)
	}
}

// fillIn holds the role until it has woken a waiter who can take over.
func (d *dispatcher) fillIn() {
	d.leader = nil
	for {
		sleepers := d.sleepers.Load()
		if !d.poll() && !d.idle(d.wanted(d.now)) || d.device.isDead() || d.hasSuccessor(sleepers) {
			break
		}
	}
	d.leaveRole()
}

// hasSuccessor reports whether the holder has just woken the waiter of the only
// busy socket, who had better poll for itself. It also refreshes d.now.
func (d *dispatcher) hasSuccessor(sleepersBefore int32) bool {
	d.now = d.device.stack.now()
	return (d.waking.Load() > 0 || d.sleepers.Load() < sleepersBefore) && !d.wanted(d.now)
}

// drain returns once all that was in the completion queue has been dispatched.
func (d *dispatcher) drain() {
	done := make(chan struct{})
	d.mu.Lock()
	d.drains = append(d.drains, done)
	d.draining.Store(true)
	d.mu.Unlock()
	d.device.verbs.Wake()
	d.kick()
	select {
	case <-done:
	case <-d.device.dead:
	}
}

func (d *dispatcher) serveDrains() {
	d.mu.Lock()
	drains := d.drains
	d.drains = nil
	d.draining.Store(false)
	d.mu.Unlock()
	for range drainBatches {
		if d.dispatch() < pollBatch {
			break
		}
	}
	for _, done := range drains {
		close(done)
	}
}

// retire takes the role for good, so that nobody polls a closed device.
func (d *dispatcher) retire() {
	for !d.takeRole() {
		d.device.verbs.Wake()
		time.Sleep(shortStandbyTick / 10)
	}
}
