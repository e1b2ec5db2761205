package rdma

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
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
		v, err := ibverbs.New(ibverbs.Config{Device: o.DeviceName, Port: o.PortNum, GIDIndex: *cmp.Or(o.GIDIndex, new(-1)), PKey: uint16(o.PKey)})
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
	var problems setup.Failures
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
