package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/ibverbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs/shm"
)

// A provider is one that the options allow: usable, or with the reason why not.
type provider struct {
	name    string
	verbs   verbs.Provider // nil if there is a problem
	problem error
}

// findProviders returns the providers in order of preference.
func findProviders(o Options) ([]provider, error) {
	var found []provider
	if o.Provider != ProviderShm {
		v, err := ibverbs.New(ibverbs.Config{Device: o.DeviceName, Port: o.PortNum, GIDIndex: *cmp.Or(o.GIDIndex, new(-1))})
		forced := o.DeviceName != "" && !o.Fallback
		if err != nil && (forced || !errors.Is(err, verbs.ErrNoDevice)) {
			return nil, fmt.Errorf("rdma: %w", err)
		}
		found = append(found, provider{ProviderIBVerbs, v, err})
	}
	if o.Provider != ProviderIBVerbs {
		v, err := shm.New()
		found = append(found, provider{ProviderShm, v, err})
	}
	var problems failures
	for _, p := range found {
		if p.problem == nil {
			return found, nil
		}
		problems = append(problems, p.problem)
	}
	if o.Fallback {
		return found, nil
	}
	return nil, fmt.Errorf("rdma: no usable provider: %w; see msgrctl doctor, or set ms_async_rdma_fallback=true to use TCP", problems)
}

func (st *Stack) provider(name string) provider {
	for _, p := range st.providers {
		if p.name == name {
			return p
		}
	}
	return provider{name: name, problem: fmt.Errorf("ms_async_rdma_provider is %s", st.options.Provider)}
}

// useDevice returns the named device, opened if need be, for releaseDevice.
func (st *Stack) useDevice(p verbs.Provider, name string) (*device, error) {
	st.opening.Lock()
	defer st.opening.Unlock()
	st.retireDeadDevices()
	st.mu.Lock()
	d := st.devices[deviceKey{p.Name(), name}]
	if d != nil {
		d.users++
	}
	st.mu.Unlock()
	if d != nil {
		return d, nil
	}

	d, err := openDevice(st, p, name)
	if err != nil {
		return nil, err
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	d.users++
	st.devices[d.key] = d
	return d, nil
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
		if d.isDead() {
			st.retireDevice(d)
		}
	}
}

func (st *Stack) openDevices() []*device {
	st.mu.Lock()
	defer st.mu.Unlock()
	return slices.SortedFunc(maps.Values(st.devices), func(a, b *device) int {
		return cmp.Or(cmp.Compare(a.key.provider, b.key.provider), cmp.Compare(a.key.name, b.key.name))
	})
}
