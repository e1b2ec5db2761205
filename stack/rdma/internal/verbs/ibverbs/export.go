//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// bindID marks the requests that work on windows. Poll hides their completions:
// one that fails takes its queue pair with it, which the next request reports.
const bindID = ^uint64(0)

const bindable = C.ABI_ACCESS_LOCAL_WRITE | C.ABI_ACCESS_MW_BIND

// bindSlots is the room that each send queue keeps for those requests.
func (d *device) bindSlots() int {
	switch {
	case d.needsGate():
		return 1 + gatedRequests*verbs.MaxExports
	case d.hasWindows():
		return verbs.MaxExports
	}
	return 0
}

// Export binds a type 2 window. A region's own remote key would work on every
// queue pair of the protection domain, and so for every peer.
func (q *queuePair) Export(n int) (*verbs.Region, error) {
	d := q.device
	switch {
	case q.qp == nil:
		return nil, errClosed
	case !d.hasWindows():
		return nil, fmt.Errorf("ibverbs: %s has no type 2 memory windows: %w", d.name, verbs.ErrNoExport)
	case q.exports == verbs.MaxExports:
		return nil, fmt.Errorf("ibverbs: a queue pair exports at most %d regions", verbs.MaxExports)
	}
	r, err := d.register(n, bindable)
	if err != nil {
		return nil, err
	}
	q.exports++
	if err := q.expose(r); err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: export %d bytes on %s: %w", n, d.name, err), r.Free())
	}
	return &r.Region, nil
}

func (q *queuePair) expose(r *registration) error {
	window, err := q.newWindow()
	if err != nil {
		return err
	}
	// Each request has a completion if it is flushed. Room for it may take a resize.
	if err := q.reserve(q.bindRequests()); err != nil {
		return err
	}
	q.sendMu.Lock()
	defer q.sendMu.Unlock()
	if err := q.passGate(); err != nil {
		return err
	}
	if err := q.bind(window, r, C.ABI_ACCESS_REMOTE_READ); err != nil {
		return err
	}
	r.RKey = uint32(window.rkey)
	return nil
}

// newWindow returns a window that lasts until Close.
func (q *queuePair) newWindow() (*C.struct_abi_mw, error) {
	window, err := C.alloc_window(q.device.context, q.device.pd)
	switch {
	case window != nil:
		q.windows = append(q.windows, window)
		return window, nil
	case errors.Is(err, errors.ErrUnsupported):
		return nil, verbs.ErrNoExport
	}
	return nil, cause(err)
}

func (q *queuePair) bind(window *C.struct_abi_mw, r *registration, access C.uint) error {
	return errno(C.bind_window(q.qp, C.uint64_t(bindID), window, r.mr, C.uint64_t(r.Addr), C.uint64_t(len(r.Mem)), access))
}
