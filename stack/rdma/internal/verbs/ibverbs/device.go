//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/discovery"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// maxReads caps the READs in flight on a queue pair, for each of which a card
// reserves resources. It is what common cards offer.
const maxReads = 16

// A device is its completion queues, and the protection domain that queue pairs share.
type device struct {
	*deviceContext
	*completions
	shared   *domain
	events   *eventWatcher
	limits   verbs.Limits
	gatePage *registration // on Soft-RoCE only; see gate.go

	inline  int  // the bytes to ask for
	windows bool // it allocated a type 2 window
	close   func() error
}

func (l *library) open(name string) (*device, error) {
	c, err := l.openContext(name)
	if err != nil {
		return nil, err
	}
	d := &device{deviceContext: c}
	d.close = sync.OnceValue(d.release)
	d.limits = verbs.Limits{
		MaxReads: max(1, min(maxReads, int(c.attr.max_qp_rd_atom), int(c.attr.max_qp_init_rd_atom))),
	}
	if memlock := discovery.ReadMemlock(); memlock.Applies {
		d.limits.Pinnable = max(1, memlock.Limit)
	}
	if err := d.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", name, err), d.Close())
	}
	return d, nil
}

func (d *device) start() (err error) {
	if d.shared, err = newDomain(d.deviceContext, C.ABI_ACCESS_LOCAL_WRITE); err != nil {
		return err
	}
	if d.completions, err = newCompletions(d.deviceContext); err != nil {
		return err
	}
	d.windows = d.tryWindow()
	d.limits.MaxDepth = int(d.attr.max_qp_wr) - d.bindSlots()
	if d.inline, err = d.tryInline(); err != nil {
		return err
	}
	if d.needsGate() {
		if d.gatePage, err = d.shared.register(os.Getpagesize(), bindable); err != nil {
			return err
		}
	}
	d.events, err = watchEvents(d.deviceContext)
	return err
}

func (d *device) Limits() verbs.Limits {
	limits := d.limits
	limits.ExportsNeedDomain = !d.windows || d.bindFailed.Load()
	return limits
}

func (d *device) Alloc(n int) (*verbs.Region, error) { return d.shared.Alloc(n) }
func (d *device) Events() <-chan verbs.Event         { return d.events.out }
func (d *device) Close() error                       { return d.close() }

func (d *device) release() error {
	var errs []error
	if d.events != nil {
		d.events.stop()
	}
	if d.completions != nil {
		errs = append(errs, d.destroy())
	}
	if d.gatePage != nil {
		errs = append(errs, d.gatePage.Free())
	}
	if d.shared != nil {
		errs = append(errs, d.shared.Close())
	}
	return errors.Join(append(errs, d.deviceContext.close())...)
}
