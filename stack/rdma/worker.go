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

// candidatesLocked returns the workers that a device has memory for, the least busy first.
func (st *Stack) candidatesLocked(provider, name string) []*worker {
	usable := 1 // until the first has opened the device, and learnt its limit
	if first := st.devices[deviceKey{provider, name, 0}]; first != nil {
		usable = verbs.WorkersWithin(first.limits.Pinnable, len(st.workers))
	}
	return slices.SortedStableFunc(slices.Values(st.workers[:usable]), func(a, b *worker) int { return cmp.Compare(a.sockets, b.sockets) })
}

// useDevice gives a new socket to a worker. It returns that worker's device, for
// leaveDevice. If the least busy one cannot open it, one that has it open serves.
func (st *Stack) useDevice(p provider, name string) (_ *device, err error) {
	st.opening.Lock()
	defer st.opening.Unlock()
	st.retireDeadDevices()
	st.mu.Lock()
	candidates := st.candidatesLocked(p.name, name)
	st.mu.Unlock()
	for _, w := range candidates {
		d := st.joinDevice(deviceKey{p.name, name, w.number}, nil)
		if d == nil && err == nil {
			if d, err = openDevice(st, w, p, name); err == nil {
				st.joinDevice(d.key, d)
			}
		}
		if d == nil {
			continue
		}
		if err != nil {
			st.warnLater("open", "rdma: a worker cannot open the device; others take its connections", "device", name, "error", err)
		}
		return d, nil
	}
	return nil, err
}

// joinDevice counts one more socket on the device under key, which is fresh unless
// that is nil. It returns nil if there is none.
func (st *Stack) joinDevice(key deviceKey, fresh *device) *device {
	st.mu.Lock()
	defer st.mu.Unlock()
	d := cmp.Or(fresh, st.devices[key])
	if d != nil {
		st.devices[key] = d
		d.users++
		d.worker.sockets++
	}
	return d
}

// isFirst reports whether d is the one that counts and logs what every worker sees of its device.
func (d *device) isFirst() bool {
	devices := d.stack.openDevices()
	i := slices.IndexFunc(devices, func(other *device) bool { return other.key.provider == d.key.provider && other.key.name == d.key.name })
	return i < 0 || devices[i] == d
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
