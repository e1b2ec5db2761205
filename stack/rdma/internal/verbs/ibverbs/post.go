//go:build linux && cgo

package ibverbs

/*
#cgo noescape post_sends
#cgo nocallback post_sends
#cgo noescape post_receives
#cgo nocallback post_receives
#include "calls.h"
*/
import "C"

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func (q *queuePair) PostSend(requests []verbs.Request) error {
	if q.qp == nil {
		return errClosed
	}
	q.requests, q.inline = q.requests[:0], q.inline[:0]
	for i := range requests {
		r := &requests[i]
		out := C.struct_request{id: C.uint64_t(r.ID), opcode: C.ABI_WR_SEND}
		switch r.Op {
		case verbs.SendImm:
			out.opcode, out.imm = C.ABI_WR_SEND_WITH_IMM, C.uint32_t(r.Imm)
		case verbs.Read:
			out.opcode, out.remote_addr, out.rkey = C.ABI_WR_RDMA_READ, C.uint64_t(r.RemoteAddr), C.uint32_t(r.RKey)
		}
		if r.Signalled {
			out.flags = C.ABI_SEND_SIGNALED
		}
		trailed := r.Op == verbs.SendTrailed
		if r.Region != nil {
			if out.local = span(r.Region, r.Off, r.Len); trailed {
				binary.LittleEndian.PutUint32(r.Region.Mem[r.Off+r.Len:], r.Imm)
				out.local.length += verbs.TrailerSize
			}
		} else if r.Len > 0 || trailed {
			start := len(q.inline)
			for _, piece := range r.Inline {
				q.inline = append(q.inline, piece...)
			}
			if trailed {
				q.inline = binary.LittleEndian.AppendUint32(q.inline, r.Imm)
			}
			out.flags |= C.ABI_SEND_INLINE
			out.local = C.struct_abi_sge{addr: C.uint64_t(start), length: C.uint32_t(len(q.inline) - start)}
		}
		q.requests = append(q.requests, out)
	}
	chain, inline := unsafe.SliceData(q.requests), (*C.uint8_t)(unsafe.SliceData(q.inline))
	q.sendMu.Lock()
	defer q.sendMu.Unlock()
	return q.posted("send", C.post_sends(q.qp, chain, C.int(len(requests)), inline))
}

func (q *queuePair) PostRecv(receives []verbs.Receive) error {
	if q.qp == nil {
		return errClosed
	}
	q.requests = q.requests[:0]
	for i := range receives {
		r := &receives[i]
		out := C.struct_request{id: C.uint64_t(r.ID)}
		if r.Region != nil {
			out.local = span(r.Region, r.Off, r.Len)
		}
		q.requests = append(q.requests, out)
	}
	return q.posted("receive", C.post_receives(q.qp, unsafe.SliceData(q.requests), C.int(len(receives))))
}

func span(region *verbs.Region, off, n int) C.struct_abi_sge {
	return C.struct_abi_sge{addr: C.uint64_t(region.Addr) + C.uint64_t(off), length: C.uint32_t(n), lkey: C.uint32_t(region.LKey)}
}

func (q *queuePair) posted(queue string, result C.int) error {
	if result == 0 {
		return nil
	}
	err := errno(result)
	if result == C.ENOMEM || result == C.ENOSPC {
		err = verbs.ErrQueueFull
	}
	return fmt.Errorf("ibverbs: post to the %s queue of pair %d on %s: %w", queue, q.local.QPN, q.device.name, err)
}
