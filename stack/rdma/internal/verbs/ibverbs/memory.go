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
	region, _, err := d.register(n, C.ABI_ACCESS_LOCAL_WRITE)
	return region, err
}

// register maps and pins n bytes. No region is ever open to peers by its own key.
func (d *device) register(n int, access C.int) (*verbs.Region, *C.struct_abi_mr, error) {
	mem, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, fmt.Errorf("ibverbs: map %d bytes: %w", n, err)
	}
	mr, err := d.pin(mem, access)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("ibverbs: pin %d bytes for %s: %w", n, d.name, err), unix.Munmap(mem))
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
	return &verbs.Region{Mem: mem, Addr: uint64(uintptr(unsafe.Pointer(&mem[0]))), LKey: uint32(mr.lkey), Free: free}, mr, nil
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

// bindID marks the requests that bind windows. Poll hides their completions:
// one that fails takes its queue pair with it, which the next request reports.
const bindID = ^uint64(0)

func (q *queuePair) Export(n int) (*verbs.Region, error) {
	d := q.device
	switch {
	case q.qp == nil:
		return nil, errClosed
	case !d.hasWindows():
		return nil, fmt.Errorf("ibverbs: %s has no type 2 memory windows: %w", d.name, verbs.ErrNoExport)
	case len(q.windows) == verbs.MaxExports:
		return nil, fmt.Errorf("ibverbs: a queue pair exports at most %d regions", verbs.MaxExports)
	}
	region, mr, err := d.register(n, C.ABI_ACCESS_LOCAL_WRITE|C.ABI_ACCESS_MW_BIND)
	if err != nil {
		return nil, err
	}
	if err := q.bind(region, mr); err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: export %d bytes on %s: %w", n, d.name, err), region.Free())
	}
	return region, nil
}

func (q *queuePair) bind(region *verbs.Region, mr *C.struct_abi_mr) error {
	d := q.device
	window, err := C.alloc_window(d.context, d.pd)
	if window == nil {
		if errors.Is(err, unix.EOPNOTSUPP) {
			return verbs.ErrNoExport
		}
		return cause(err)
	}
	// A bind must change the key's low byte, which is ours to choose.
	rkey := window.rkey&^0xff | (window.rkey+1)&0xff
	result := C.bind_window(q.qp, C.uint64_t(bindID), window, rkey, mr, C.uint64_t(region.Addr), C.uint64_t(len(region.Mem)))
	if result != 0 {
		return errors.Join(errno(result), d.freeWindow(window))
	}
	q.windows = append(q.windows, window)
	region.RKey = uint32(rkey)
	return nil
}

func (d *device) freeWindow(window *C.struct_abi_mw) error {
	return released("a memory window", C.dealloc_window(d.context, window))
}
