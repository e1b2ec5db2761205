//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"net"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func (d *device) Alloc(n int) (*verbs.Region, error) {
	r, err := d.register(n, C.ABI_ACCESS_LOCAL_WRITE)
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

// register maps and pins n bytes. No region is ever open to peers by its own key.
func (d *device) register(n int, access C.int) (*registration, error) {
	mem, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("ibverbs: map %d bytes: %w", n, err)
	}
	mr, err := d.pin(mem, access)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: pin %d bytes for %s: %w", n, d.name, err), unix.Munmap(mem))
	}
	free := func() error {
		d.mu.Lock()
		defer d.mu.Unlock()
		var err error
		if !d.closed {
			err = d.deregisterLocked(mr)
		}
		return errors.Join(err, unix.Munmap(mem))
	}
	addr := uint64(uintptr(unsafe.Pointer(&mem[0])))
	return &registration{verbs.Region{Mem: mem, Addr: addr, LKey: uint32(mr.lkey), Free: free}, mr}, nil
}

func (d *device) pin(mem []byte, access C.int) (*C.struct_abi_mr, error) {
	// Before Linux 5.9, a write after a fork could move a page from under the device.
	if err := unix.Madvise(mem, unix.MADV_DONTFORK); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, net.ErrClosed
	}
	mr, err := C.reg_mr(d.lib, d.pd, unsafe.Pointer(&mem[0]), C.size_t(len(mem)), access)
	if mr == nil {
		return nil, withMemlock(cause(err))
	}
	d.regions[mr] = struct{}{}
	return mr, nil
}

func (d *device) deregisterLocked(mr *C.struct_abi_mr) error {
	delete(d.regions, mr)
	return released("a memory region", C.dereg_mr(d.lib, mr))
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
