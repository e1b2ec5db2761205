package rdma

import (
	"cmp"
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/internal/spin"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A worker is a group of connections that shares nothing with the others on the
// way of a message. It is no goroutine. It opens each device for itself, and so
// has its own completion queue and pools there.
type worker struct {
	counters meter.Counters
	credits  chunk.Gate
	heap     stack.Pool // for reads that cannot lend
	spinner  *spin.Spinner
	number   int

	sockets int // guarded by the stack's lock
}

func newWorker(number int, o *Options) *worker {
	w := &worker{number: number, spinner: spin.New(o.Polling)}
	w.credits.Release(o.Credits)
	return w
}

// leastBusyLocked returns the worker with the fewest sockets, of those that a device has memory for.
func (st *Stack) leastBusyLocked(provider, name string) *worker {
	usable := 1 // until the first has opened the device, and learnt its limit
	if first := st.devices[deviceKey{provider, name, 0}]; first != nil {
		usable = verbs.WorkersWithin(first.limits.Pinnable, len(st.workers))
	}
	return slices.MinFunc(st.workers[:usable], func(a, b *worker) int { return cmp.Compare(a.sockets, b.sockets) })
}

// useDevice gives a new socket to a worker. It returns that worker's device,
// opened if need be, for leaveDevice.
func (st *Stack) useDevice(p provider, name string) (*device, error) {
	st.opening.Lock()
	defer st.opening.Unlock()
	st.retireDeadDevices()
	st.mu.Lock()
	w := st.leastBusyLocked(p.name, name)
	d := st.devices[deviceKey{p.name, name, w.number}]
	if d != nil {
		d.users++
		w.sockets++
	}
	st.mu.Unlock()
	if d != nil {
		return d, nil
	}

	d, err := openDevice(st, w, p, name)
	if err != nil {
		return nil, err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	d.users++
	w.sockets++
	st.devices[d.key] = d
	return d, nil
}

func (st *Stack) leaveDevice(d *device) {
	st.mu.Lock()
	d.worker.sockets--
	st.mu.Unlock()
	st.releaseDevice(d)
}

func (st *Stack) releaseDevice(d *device) {
	st.mu.Lock()
	d.users--
	last := d.users == 0
	st.mu.Unlock()
	if !last {
		return
	}
	if err := d.close(); err != nil {
		st.log.Warn("rdma: cannot close a device", "device", d.key.name, "error", err)
	}
}

// retireDevice gives d to no new connection. It closes with its last socket.
func (st *Stack) retireDevice(d *device) {
	st.mu.Lock()
	current := st.devices[d.key] == d
	if current {
		delete(st.devices, d.key)
	}
	st.mu.Unlock()
	if current {
		st.releaseDevice(d)
	}
}

func (st *Stack) retireDeadDevices() {
	for _, d := range st.openDevices() {
		if d.dispatcher.IsStopped() {
			st.retireDevice(d)
		}
	}
}

func (st *Stack) openDevices() []*device {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.SortedFunc(maps.Values(st.devices), func(a, b *device) int {
		return cmp.Or(cmp.Compare(a.key.provider, b.key.provider), cmp.Compare(a.key.name, b.key.name), cmp.Compare(a.key.worker, b.key.worker))
	})
}
