//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const bindable = C.ABI_ACCESS_LOCAL_WRITE | C.ABI_ACCESS_MW_BIND

// bindSlots returns the send queue entries reserved for binding memory windows.
func (d *device) bindSlots() int {
	switch {
	case d.needsGate():
		return 1 + gatedRequests*verbs.MaxExports
	case d.windows:
		return verbs.MaxExports
	}
	return 0
}

// Export registers memory that only this pair's peer can read. A region's own key
// works on every queue pair in its protection domain, so in the shared domain the
// memory is exposed through a window instead.
func (q *queuePair) Export(n int) (*verbs.Region, error) {
	d, access, expose := q.device, C.int(bindable), q.exposeByWindow
	switch {
	case q.qp == nil:
		return nil, errClosed
	case q.exports == verbs.MaxExports:
		return nil, fmt.Errorf("ibverbs: a queue pair exports at most %d regions", verbs.MaxExports)
	case q.domain != d.shared:
		access, expose = q.domain.access|C.ABI_ACCESS_REMOTE_READ, exposeByKey
	case d.Limits().ExportsNeedDomain:
		return nil, fmt.Errorf("ibverbs: %s has no working type 2 memory windows, and this connection no protection domain of its own: %w",
			d.name, verbs.ErrNoExport)
	}
	r, err := q.domain.register(n, access)
	if err != nil {
		return nil, err
	}
	if err := expose(r); err != nil {
		return nil, errors.Join(fmt.Errorf("ibverbs: export %d bytes on %s: %w", n, d.name, err), r.Free())
	}
	q.exports++
	return &r.Region, nil
}

func exposeByKey(r *registration) error {
	if r.RKey = uint32(r.mr.rkey); r.RKey == 0 {
		return fmt.Errorf("the driver gave no remote key: %w", verbs.ErrNoExport)
	}
	return nil
}

func (q *queuePair) exposeByWindow(r *registration) error {
	// Reserve completion entries: even an unsignalled request produces one if it is flushed.
	if err := q.room.grow(q.bindRequests()); err != nil {
		return err
	}
	window, err := q.newWindow()
	if err != nil {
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
	window, err := C.alloc_window(q.device.context, q.domain.pd)
	switch {
	case window != nil:
		q.windows = append(q.windows, window)
		return window, nil
	case errors.Is(err, errors.ErrUnsupported):
		return nil, verbs.ErrNoExport
	}
	return nil, fmt.Errorf("allocate a memory window: %w", cause(err))
}

func (q *queuePair) bind(window *C.struct_abi_mw, r *registration, access C.uint) error {
	if err := errno(C.bind_window(q.qp, q.exportID, window, r.mr, C.uint64_t(r.Addr), C.uint64_t(len(r.Mem)), access)); err != nil {
		return fmt.Errorf("bind a memory window: %w", err)
	}
	return nil
}
