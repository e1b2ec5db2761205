//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A domain is a protection domain and the regions in it.
type domain struct {
	owner  *deviceContext
	pd     *C.struct_abi_pd
	access C.int // of what Alloc returns

	mu      sync.Mutex                    // guards regions, and is held while one is registered or deregistered
	regions map[*C.struct_abi_mr]struct{} // nil after Close
}

func newDomain(c *deviceContext, access C.int) (*domain, error) {
	pd, err := C.alloc_pd(c.lib, c.context)
	if pd == nil {
		return nil, fmt.Errorf("allocate a protection domain: %w", cause(err))
	}
	return &domain{owner: c, pd: pd, access: access, regions: map[*C.struct_abi_mr]struct{}{}}, nil
}

func (d *device) NewDomain(path verbs.Path) (verbs.Domain, error) {
	access := C.int(C.ABI_ACCESS_LOCAL_WRITE)
	if path.Transports == verbs.IWARP {
		access |= C.ABI_ACCESS_REMOTE_WRITE // which is how the answer to a READ arrives
	}
	own, err := newDomain(d.deviceContext, access)
	if err != nil {
		return nil, fmt.Errorf("ibverbs: on %s: %w", d.name, err)
	}
	return own, nil
}

func (d *domain) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for mr := range d.regions {
		errs = append(errs, d.deregisterLocked(mr))
	}
	d.regions = nil
	return errors.Join(append(errs, released("a protection domain", C.dealloc_pd(d.owner.lib, d.pd)))...)
}

func (d *domain) Alloc(n int) (*verbs.Region, error) {
	r, err := d.register(n, d.access)
	if err != nil {
		return nil, err
	}
	return &r.Region, nil
}

// A registration is a Region with the library's handle for it.
type registration struct {
	verbs.Region
	mr *C.struct_abi_mr
}

// register maps and pins n bytes.
func (d *domain) register(n int, access C.int) (*registration, error) {
	mem, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("ibverbs: map %d bytes: %w", n, err)
	}
	mr, err := d.pin(mem, access)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: pin %d bytes for %s: %w", n, d.owner.name, err), unix.Munmap(mem))
	}
	free := func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		var err error
		if d.regions != nil {
			err = d.deregisterLocked(mr)
		}
		return errors.Join(err, unix.Munmap(mem))
	}
	addr := uint64(uintptr(unsafe.Pointer(&mem[0])))
	return &registration{verbs.Region{Mem: mem, Addr: addr, LKey: uint32(mr.lkey), Free: free}, mr}, nil
}

func (d *domain) pin(mem []byte, access C.int) (*C.struct_abi_mr, error) {
	// Before Linux 5.9, a write after a fork could move a page from under the device.
	if err := unix.Madvise(mem, unix.MADV_DONTFORK); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.regions == nil {
		return nil, net.ErrClosed
	}
	mr, err := C.reg_mr(d.owner.lib, d.pd, unsafe.Pointer(&mem[0]), C.size_t(len(mem)), access)
	if mr == nil {
		return nil, withMemlock(cause(err))
	}
	d.regions[mr] = struct{}{}
	return mr, nil
}

func (d *domain) deregisterLocked(mr *C.struct_abi_mr) error {
	delete(d.regions, mr)
	return released("a memory region", C.dereg_mr(d.owner.lib, mr))
}

// withMemlock adds the limit in force to an error that it may have caused.
// Cards pin their queues too, and a limit of 0 gives EPERM.
func withMemlock(err error) error {
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
		return err
	}
	memlock := discovery.ReadMemlock()
	if !memlock.Applies {
		return fmt.Errorf("%w, with %d bytes pinned and no memlock limit: the host or the device is out of memory", err, memlock.Pinned)
	}
	return fmt.Errorf("%w, with %d bytes pinned under a memlock limit of %d; %s", err, memlock.Pinned, memlock.Limit, discovery.RaiseMemlock)
}
