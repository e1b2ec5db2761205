package shm

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A provider holds what all its devices share. Sending and polling use none of it.
type provider struct {
	mappings mappingBudget
	lastQPN  atomic.Uint32
}

// New returns the provider, or an error that wraps [verbs.ErrNoDevice] if the
// kernel cannot seal shared memory.
func New() (verbs.Provider, error) {
	mem, fd, err := createShared("probe", 1)
	if err != nil {
		return nil, fmt.Errorf("%w; needs Linux 5.1 and leave to call memfd_create: %w", err, verbs.ErrNoDevice)
	}
	unix.Close(fd)
	return new(provider), unix.Munmap(mem)
}

func (*provider) Name() string { return "shm" }

func (*provider) Choose(netip.Addr) (verbs.Path, error) {
	return verbs.Path{Device: "shm0", Port: 1, Reason: "shared memory between processes on this host"}, nil
}

func (p *provider) Open(string) (verbs.Device, error) {
	d, err := p.openDevice()
	if err != nil {
		return nil, err
	}
	return d, nil
}
