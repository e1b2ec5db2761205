//go:build linux && cgo

package ibverbs

/*
#cgo noescape poll_cq
#cgo nocallback poll_cq
#cgo nocallback arm_cq
#cgo noescape take_cq_event
#cgo nocallback take_cq_event
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// firstCompletions is the queue's size until it must grow. Cards pin 64 bytes an
// entry, and round the size, with one spare entry, up to a power of two.
const firstCompletions = 1<<13 - 1

// fixedCompletions is the size of a queue that cannot grow: enough for some
// 4000 connections, or one worker's part of an eighth of a memlock limit.
func fixedCompletions(pinnable int64, workers int) int {
	entries := int64(1 << 18)
	if pinnable != 0 {
		entries = min(entries, pinnable/8/64/int64(verbs.WorkersWithin(pinnable, workers)))
	}
	return max(1<<bits.Len64(uint64(entries))/2-1, firstCompletions)
}

// A completionQueue never overruns, because each queue pair reserves an entry
// for every request that it can have outstanding.
type completionQueue struct {
	owner   *deviceContext
	cq      *C.struct_abi_cq
	channel *C.struct_abi_comp_channel
	ready   *eventFile
	limit   int // the most entries that it can have

	// Only the goroutine in Poll or Wait uses these.
	batch [64]C.struct_abi_wc
	armed bool

	// leftover counts the entries of closed queue pairs, until the queue is next seen empty.
	leftover atomic.Int64

	sizeMu   sync.Mutex // guards reserved, and is held while the queue grows
	reserved int
}

// newCompletionQueue returns a queue that grows, or else has fixed entries.
func newCompletionQueue(c *deviceContext, fixed int) (*completionQueue, error) {
	channel, err := C.create_channel(c.lib, c.context)
	if channel == nil {
		return nil, fmt.Errorf("create a completion channel: %w", cause(err))
	}
	q := &completionQueue{owner: c, channel: channel, limit: int(c.attr.max_cqe)}
	if err = q.create(firstCompletions); err == nil && !q.canGrow() {
		err = q.fixSize(fixed)
	}
	if err != nil {
		return nil, errors.Join(err, q.destroy())
	}
	if q.ready, err = newEventFile(int(channel.fd), func() int { return int(C.take_cq_event(c.lib, channel)) }); err != nil {
		return nil, errors.Join(err, q.destroy())
	}
	return q, nil
}

func (q *completionQueue) create(size int) (err error) {
	size = min(size, q.limit)
	if q.cq, err = C.create_cq(q.owner.lib, q.owner.context, C.int(size), q.channel); q.cq == nil {
		return fmt.Errorf("create a queue of %d completions: %w", size, withMemlock(cause(err)))
	}
	return nil
}

// canGrow asks by trying, as no attribute tells. Some drivers, such as qedr, have no resize.
func (q *completionQueue) canGrow() bool {
	return !errors.Is(errno(C.resize_cq(q.owner.lib, q.cq, q.cq.cqe)), errors.ErrUnsupported)
}

// fixSize replaces the queue, still unused, with one that will never be resized.
func (q *completionQueue) fixSize(size int) error {
	if err := released("the completion queue", C.destroy_cq(q.owner.lib, q.cq)); err != nil {
		return err
	}
	q.limit = min(q.limit, size)
	return q.create(size)
}

func (q *completionQueue) destroy() error {
	if q.ready != nil {
		q.ready.file.Close()
	}
	var err error
	if q.cq != nil {
		err = released("the completion queue", C.destroy_cq(q.owner.lib, q.cq))
	}
	result := C.destroy_channel(q.owner.lib, q.channel)
	if result == C.EBUSY && err == nil {
		// The device is gone, and the library counts a queue that it could not destroy.
		return os.NewFile(uintptr(q.channel.fd), "completion channel").Close()
	}
	return errors.Join(err, released("the completion channel", result))
}

func (q *completionQueue) reserve(entries int) error {
	q.sizeMu.Lock()
	defer q.sizeMu.Unlock()
	need := q.reserved + int(q.leftover.Load()) + entries
	if need > int(q.cq.cqe) {
		if need > q.limit {
			return fmt.Errorf("its connections need %d completion entries and it has %d; "+
				"lower ms_async_rdma_peer_credits, or use fewer connections", need, q.limit)
		}
		size := min(1<<bits.Len(uint(need))-1, q.limit)
		if err := errno(C.resize_cq(q.owner.lib, q.cq, C.int(size))); err != nil {
			return fmt.Errorf("grow the completion queue to %d entries: %w", size, withMemlock(err))
		}
	}
	q.reserved += entries
	return nil
}

// release gives back a reservation. Completions made under it may still be queued.
func (q *completionQueue) release(entries int) {
	q.sizeMu.Lock()
	q.reserved -= entries
	q.leftover.Add(int64(entries))
	q.sizeMu.Unlock()
	q.Wake()
}

func (q *completionQueue) Poll(dst []verbs.Completion) (int, error) {
	leftover := q.leftover.Load()
	filled := 0
	for filled < len(dst) {
		room := min(len(dst)-filled, len(q.batch))
		n := int(C.poll_cq(q.cq, &q.batch[0], C.int(room)))
		if n < 0 {
			return filled, fmt.Errorf("ibverbs: poll %s: the driver returned %d", q.owner.name, n)
		}
		for i := range q.batch[:n] {
			wc := &q.batch[i]
			if uint64(wc.wr_id) == bindID {
				continue
			}
			c := verbs.Completion{ID: uint64(wc.wr_id), Len: uint32(wc.byte_len)}
			if wc.status != C.ABI_WC_SUCCESS {
				c.Len, c.Status = 0, failure(wc.status)
			} else if wc.wc_flags&C.ABI_WC_WITH_IMM != 0 {
				c.Imm, c.HasImm = uint32(wc.imm_data), true
			}
			dst[filled] = c
			filled++
		}
		if n < room {
			if leftover != 0 {
				q.leftover.Add(-leftover)
			}
			break
		}
	}
	return filled, nil
}

func failure(status C.uint32_t) verbs.Status {
	switch status {
	case C.ABI_WC_WR_FLUSH_ERR:
		return verbs.Flushed
	case C.ABI_WC_RETRY_EXC_ERR:
		return verbs.RetryExceeded
	case C.ABI_WC_RNR_RETRY_EXC_ERR:
		return verbs.RNRRetryExceeded
	case C.ABI_WC_REM_ACCESS_ERR:
		return verbs.RemoteAccess
	case C.ABI_WC_REM_INV_REQ_ERR, C.ABI_WC_REM_OP_ERR:
		return verbs.RemoteInvalid
	case C.ABI_WC_LOC_LEN_ERR:
		return verbs.LocalLength
	case C.ABI_WC_LOC_PROT_ERR:
		return verbs.LocalProtection
	}
	return verbs.DeviceError
}

func (q *completionQueue) Wait() error {
	if !q.armed {
		// Only a later completion raises an event, so the caller must poll once more.
		if err := errno(C.arm_cq(q.cq)); err != nil {
			return fmt.Errorf("ibverbs: ask %s for completion events: %w", q.owner.name, err)
		}
		q.armed = true
		return nil
	}
	err := q.ready.next()
	switch {
	case err == nil:
		q.armed = false
	case errors.Is(err, os.ErrDeadlineExceeded):
		// A Wake that this erases was meant for this call, which now returns.
		return q.ready.file.SetReadDeadline(time.Time{})
	default:
		return fmt.Errorf("ibverbs: wait for completions on %s: %w", q.owner.name, err)
	}
	return nil
}

func (q *completionQueue) Wake() {
	_ = q.ready.file.SetReadDeadline(time.Unix(1, 0)) // fails only after Close
}
