package poll

import "time"

// When no sleeper expects traffic, the standby goroutine takes the role after it has
// been free for a whole tick. The tick lengthens while readers keep taking the role
// themselves, because each tick wakes a thread that may displace them.
const (
	shortStandbyTick = time.Millisecond
	longStandbyTick  = 16 * time.Millisecond
)

// standBy is the standby goroutine.
func (d *Dispatcher) standBy() {
	tick := shortStandbyTick
	timer := time.NewTimer(tick)
	defer timer.Stop()
	seen := d.role.Load()
	for {
		ticked := false
		select {
		case <-d.stopped:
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
		if (stuck || d.wanted(d.clock.Now())) && d.takeRole() {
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
func (d *Dispatcher) fillIn() {
	d.leader = nil
	for {
		sleepers := d.sleepers.Load()
		if !d.poll() && !d.idle(d.wanted(d.now)) || d.IsStopped() || d.hasSuccessor(sleepers) {
			break
		}
	}
	d.leaveRole()
}
