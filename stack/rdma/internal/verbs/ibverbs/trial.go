//go:build linux && cgo

package ibverbs

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Drivers misreport their capabilities, so each device is tested as it is opened.

// tryWindow reports whether the device has type 2 memory windows, whose key works
// on one queue pair only. Broadcom's claims them, and its library has none.
func (d *device) tryWindow() bool {
	const type2 = C.ABI_DEVICE_MEM_WINDOW_TYPE_2A | C.ABI_DEVICE_MEM_WINDOW_TYPE_2B
	if d.attr.device_cap_flags&type2 == 0 || d.context.alloc_mw == nil {
		return false
	}
	window := C.alloc_window(d.context, d.shared.pd)
	return window != nil && C.dealloc_window(d.context, window) == 0
}

// absurdInline is more than any work request holds.
const absurdInline = 16 << 10

// tryInline returns how many bytes a SEND can carry inline, which no query reports.
// Asked for too many, a driver refuses, grants fewer, or ignores the request. One that
// ignores it also ignores the inline flag, and would send from unregistered memory, so
// it gets 0.
func (d *device) tryInline() (granted int, err error) {
	if granted, err = d.askInline(absurdInline); err == nil && granted >= absurdInline {
		return 0, nil
	}
	// The first size fits a small message with its frame. The others are common
	// limits, in multiples of 16 because some drivers round a length up before
	// checking it.
	for _, size := range []int{188, 96, 80, 48, 0} {
		if granted, err = d.askInline(size); err == nil {
			return min(size, granted), nil
		}
	}
	return 0, fmt.Errorf("create a reliable queue pair: %w", err)
}

func (d *device) askInline(size int) (granted int, _ error) {
	const depth = 16 // some drivers refuse less
	qp, granted, err := d.shared.createPair(d.all()[0].cq, depth, depth, size)
	if err != nil {
		return 0, err
	}
	return granted, released("a queue pair", C.destroy_qp(d.lib, qp))
}

func (l *library) probe(name string, port int) (Abilities, error) {
	d, err := l.open(name)
	if err != nil {
		return Abilities{}, err
	}
	attr, err := d.queryPort(uint8(port))
	firmware := unsafe.Slice((*byte)(unsafe.Pointer(&d.attr.fw_ver)), len(d.attr.fw_ver))
	return Abilities{
		Vendor: uint32(d.attr.vendor_id), Part: uint32(d.attr.vendor_part_id), Firmware: unix.ByteSliceToString(firmware),
		MTU: mtuBytes(attr.active_mtu), MaxInline: d.inline, MaxReads: d.limits.MaxReads, Windows: d.windows,
	}, errors.Join(err, d.Close())
}
