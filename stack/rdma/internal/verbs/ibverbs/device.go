//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// maxReads caps the READs in flight on a queue pair, for each of which a card
// reserves resources. It is what common cards offer.
const maxReads = 16

// A device has one protection domain and one completion queue.
type device struct {
	*deviceContext
	*completionQueue
	pd       *C.struct_abi_pd
	events   *eventWatcher
	limits   verbs.Limits
	gatePage *registration // on Soft-RoCE only; see gate.go

	mu      sync.Mutex // guards the fields below, and is held while a region is deregistered
	regions map[*C.struct_abi_mr]struct{}
	closed  bool
}

func (l *library) open(name string, workers int) (verbs.Device, error) {
	c, err := l.openContext(name)
	if err != nil {
		return nil, err
	}
	d := &device{deviceContext: c, regions: map[*C.struct_abi_mr]struct{}{}}
	d.limits = verbs.Limits{
		MaxDepth: int(c.attr.max_qp_wr) - d.bindSlots(),
		MaxReads: max(1, min(maxReads, int(c.attr.max_qp_rd_atom), int(c.attr.max_qp_init_rd_atom))),
	}
	if memlock := discovery.ReadMemlock(); memlock.Applies {
		d.limits.Pinnable = max(1, memlock.Limit)
	}
	if err := d.start(workers); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", name, err), d.Close())
	}
	return d, nil
}

func (d *device) start(workers int) error {
	pd, err := C.alloc_pd(d.lib, d.context)
	if pd == nil {
		return fmt.Errorf("allocate a protection domain: %w", cause(err))
	}
	d.pd = pd
	if d.completionQueue, err = newCompletionQueue(d.deviceContext, fixedCompletions(d.limits.Pinnable, workers)); err != nil {
		return err
	}
	if d.needsGate() {
		if d.gatePage, err = d.register(os.Getpagesize(), bindable); err != nil {
			return err
		}
	}
	d.events, err = watchEvents(d.deviceContext)
	return err
}

func (d *device) Limits() verbs.Limits       { return d.limits }
func (d *device) Events() <-chan verbs.Event { return d.events.out }

func (d *device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	var errs []error
	if d.events != nil {
		d.events.stop()
	}
	if d.completionQueue != nil {
		errs = append(errs, d.destroy())
	}
	for mr := range d.regions {
		errs = append(errs, d.deregisterLocked(mr))
	}
	if d.gatePage != nil {
		errs = append(errs, unix.Munmap(d.gatePage.Mem))
	}
	if d.pd != nil {
		errs = append(errs, released("the protection domain", C.dealloc_pd(d.lib, d.pd)))
	}
	return errors.Join(append(errs, d.close())...)
}
