package fake

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// maxEvents bounds the events that nobody has read. Later ones are dropped.
const maxEvents = 256

var errDead = errors.New("fake: the device is gone")

type device struct {
	host    *Host
	fabric  *fabric
	wake    chan struct{} // capacity 1
	events  chan verbs.Event
	polling atomic.Bool // inside Poll or Wait

	// Guarded by fabric.mu.
	queue        []entry // the completion queue
	reserved     int     // slots promised to open queue pairs
	pairs        int
	dead, closed bool
}

// An entry is a completion, and what polling it gives back to its queue pair.
type entry struct {
	verbs.Completion
	pair            *queuePair
	sends, receives int
}

func (d *device) Limits() verbs.Limits {
	c := d.host.config
	return verbs.Limits{MaxDepth: c.MaxDepth, MaxReads: c.MaxReads, Pinnable: c.Pinnable, ExportsNeedDomain: c.NoWindows}
}

func (d *device) Alloc(n int) (*verbs.Region, error) { return d.alloc(n, nil) }

func (d *device) alloc(n int, in verbs.Domain) (*verbs.Region, error) {
	d.host.awaitRegistration()
	defer d.fabric.lock().Unlock()
	if err := d.beginLocked(Alloc); err != nil {
		return nil, err
	}
	return d.registerLocked(n, in, nil)
}

// A domain's memory is of use only to its own queue pair.
type domain struct {
	device *device
	pairs  int // guarded by fabric.mu
}

func (d *device) NewDomain(verbs.Path) (verbs.Domain, error) {
	defer d.fabric.lock().Unlock()
	if err := d.beginLocked(NewDomain); err != nil {
		return nil, err
	}
	d.fabric.stats.Domains++
	return &domain{device: d}, nil
}

func (d *domain) Alloc(n int) (*verbs.Region, error) { return d.device.alloc(n, d) }

func (d *domain) Close() error {
	f := d.device.fabric
	defer f.lock().Unlock()
	if f.stats.Domains--; d.pairs > 0 || d.device.closed {
		return f.misuseLocked("Close of a domain before its queue pair's, or after its device's")
	}
	return nil
}

// beginLocked says whether a step may go ahead.
func (d *device) beginLocked(step Step) error {
	switch {
	case d.closed:
		return d.fabric.misuseLocked("%v on a closed device", step)
	case d.dead:
		return errDead
	}
	return d.host.faults.call(step)
}

func (d *device) NewQueuePair(config verbs.QueuePairConfig) (verbs.QueuePair, error) {
	f, c := d.fabric, d.host.config
	defer f.lock().Unlock()
	if err := d.beginLocked(NewQueuePair); err != nil {
		return nil, err
	}
	if min(config.SendDepth, config.RecvDepth) < 1 || max(config.SendDepth, config.RecvDepth) > c.MaxDepth {
		return nil, fmt.Errorf("fake: queues of %d and %d, on a device that allows 1 to %d",
			config.SendDepth, config.RecvDepth, c.MaxDepth)
	}
	taken := d.reserved
	for _, e := range d.queue {
		if e.pair.closed {
			taken++
		}
	}
	slots := config.SendDepth + config.RecvDepth
	if taken+slots > c.MaxCompletions {
		return nil, fmt.Errorf("fake: %d more completion slots, with %d of %d taken", slots, taken, c.MaxCompletions)
	}
	number := uint32(1)
	for f.pairs[number] != nil {
		number++
	}
	if number <= f.topQPN {
		f.stats.ReusedQPNs++
	}
	f.topQPN = max(f.topQPN, number)
	f.serial++
	q := &queuePair{device: d, fabric: f, config: config, endpoint: verbs.Endpoint{
		LID: 1, QPN: number, PSN: f.serial & 0xffffff, GID: [16]byte{0: 0xfd, 7: c.Subnet, 15: 1}, MTU: c.MTU, MaxReads: c.MaxReads,
		Reach: config.Path.Reach(),
	}}
	q.endpoint.Reach.NeedsGRH = c.NeedsGRH
	if own, ok := config.Domain.(*domain); ok {
		if own.pairs++; own.pairs > 1 {
			_ = f.misuseLocked("two queue pairs in one domain, where each peer could read the other's exports")
		}
	}
	f.pairs[number] = q
	f.stats.QueuePairs++
	d.pairs++
	d.reserved += slots
	return q, nil
}

func (d *device) Poll(dst []verbs.Completion) (int, error) {
	defer d.fabric.exclusive(&d.polling, "Poll")()
	defer d.fabric.lock().Unlock()
	if d.closed {
		return 0, d.fabric.misuseLocked("Poll on a closed device")
	}
	if d.dead {
		return 0, errDead
	}
	d.fabric.runLocked()
	if d.host.faults.frozen > 0 {
		return 0, nil
	}
	n := min(len(dst), len(d.queue))
	for i, e := range d.queue[:n] {
		dst[i] = e.Completion
		e.pair.sendsCounted -= e.sends
		e.pair.receivesCounted -= e.receives
	}
	d.queue = slices.Delete(d.queue, 0, n)
	return n, nil
}

func (d *device) Wait() error {
	defer d.fabric.exclusive(&d.polling, "Wait")()
	<-d.wake
	return nil
}

func (d *device) Wake() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *device) Events() <-chan verbs.Event { return d.events }

func (d *device) Close() error {
	f := d.fabric
	defer f.lock().Unlock()
	if d.closed {
		return f.misuseLocked("second Close of a device")
	}
	d.closed = true
	d.host.devices = slices.DeleteFunc(d.host.devices, func(other *device) bool { return other == d })
	f.stats.Devices--
	if d.pairs > 0 {
		return f.misuseLocked("Close of a device with %d open queue pairs", d.pairs)
	}
	if d.polling.Load() {
		return f.misuseLocked("Close of a device during Poll or Wait")
	}
	return nil
}

func (d *device) completeLocked(e entry) {
	if len(d.queue) == d.host.config.MaxCompletions {
		d.fabric.stats.Overruns++
		_ = d.fabric.misuseLocked("the completion queue of %d overran", len(d.queue))
		d.raiseLocked(verbs.Event{Kind: verbs.DeviceFatal, Text: "CQ error"})
		return
	}
	d.queue = append(d.queue, e)
	d.Wake()
}

func (d *device) raiseLocked(event verbs.Event) {
	if event.Kind == verbs.DeviceFatal {
		d.dead = true
		d.Wake()
	}
	select {
	case d.events <- event:
	default:
	}
}

// exclusive records a misuse if two calls that share busy overlap.
// The call ends with the function returned.
func (f *fabric) exclusive(busy *atomic.Bool, method string) (leave func()) {
	if busy.Swap(true) {
		defer f.lock().Unlock()
		_ = f.misuseLocked("%s overlaps another call that must not run beside it", method)
	}
	return func() { busy.Store(false) }
}
