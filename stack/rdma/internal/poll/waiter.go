package poll

import "sync/atomic"

// The states of a waiter.
const (
	running uint32 = iota
	armed          // about to wait, or spinning
	asleep         // on its channel
	parked         // in the device's Wait
)

// A Waiter is where one socket's reader, or its writer, waits. It is armed
// under the socket's lock, and notified after any change that it may await.
type Waiter struct {
	dispatcher *Dispatcher
	state      atomic.Uint32
	wake       chan struct{} // capacity 1
}

// Arm precedes Await. A Notify between the two is not lost.
func (w *Waiter) Arm() { w.state.Store(armed) }

func (w *Waiter) waiting() bool { return w.state.Load() != running }

// Notify ends the wait, if there is one. It takes no lock and never blocks.
func (w *Waiter) Notify() {
	if !w.waiting() {
		return
	}
	switch w.state.Swap(running) {
	case asleep:
		w.dispatcher.sleepers.Add(-1)
		w.dispatcher.waking.Add(1)
		w.wake <- struct{}{}
	case parked:
		w.dispatcher.device.Wake()
	}
}
