//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"context"
	"fmt"
)

// This file works around a Soft-RoCE bug (Linux 6.1). When it retransmits, it reruns
// every request after the lost one, including a window bind that has already finished.
// The repeated bind fails, and the queue pair hangs without a completion.
//
// A bind must therefore wait until all earlier requests are acknowledged, and the only
// request that waits for that is the invalidation of a window. So each queue pair
// keeps a spare window, its gate, which grants no access and is invalidated before
// each bind. Hardware cards need none of this.

const (
	softRoCEVendor = 0xffffff
	gatedRequests  = 3 // invalidate the gate, bind it again, bind the export
)

func (d *device) needsGate() bool { return d.attr.vendor_id == softRoCEVendor && d.windows }

// Established binds the gate while the send queue is still empty.
func (q *queuePair) Established(context.Context) error {
	if q.qp == nil {
		return errClosed
	}
	if !q.device.needsGate() || q.domain != q.device.shared || q.gate != nil {
		return nil
	}
	gate, err := q.newWindow()
	if err == nil {
		err = q.room.grow(1)
	}
	if err == nil {
		err = q.closeGate(gate)
	}
	if err != nil {
		return fmt.Errorf("ibverbs: on %s: %w", q.device.name, err)
	}
	return nil
}

// bindRequests returns how many requests an export posts.
func (q *queuePair) bindRequests() int {
	if q.gate == nil {
		return 1
	}
	return gatedRequests
}

// passGate holds back later requests until earlier ones are acknowledged.
func (q *queuePair) passGate() error {
	gate := q.gate
	if gate == nil {
		return nil
	}
	if err := errno(C.invalidate_window(q.qp, q.exportID, gate)); err != nil {
		return err
	}
	q.gate = nil // the driver does not survive the invalidation of an unbound window
	return q.closeGate(gate)
}

func (q *queuePair) closeGate(gate *C.struct_abi_mw) error {
	if err := q.bind(gate, q.device.gatePage, 0); err != nil {
		return err
	}
	q.gate = gate
	return nil
}
