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

// A worker is a group of connections, not a goroutine. It opens each device
// separately, and so has its own completion queue and pools. Workers share no lock on
// the data path.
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

// useDevice assigns a new socket to the least busy worker, and returns that worker's
// device. If that worker cannot open the device, one that already has it open is used.
// The caller must call leaveDevice.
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

// joinDevice counts one more socket on the device with the given key, first storing
// fresh there if it is not nil. It returns nil if the device is not open.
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

// isFirst reports whether d is the first of the workers' handles on its device. Every
// handle gets port events, and only the first counts and logs them.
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

// retireDevice stops assigning new connections to d, which closes with its last socket.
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
