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
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// firstCompletions is the size of the first queue. Cards pin 64 bytes an entry,
// and round the size, with one spare entry, up to a power of two.
const firstCompletions = 1<<13 - 1

// completions is a device's set of completion queues, polled as one. When all are
// fully reserved, it adds one of twice the size. It never resizes a queue: many
// drivers cannot, and Broadcom's library frees the ring in use if the kernel refuses.
//
// No queue can overrun, because each queue pair reserves an entry for every request
// that it can have outstanding.
type completions struct {
	owner   *deviceContext
	channel *C.struct_abi_comp_channel
	ready   *eventFile
	queues  atomic.Pointer[[]*queue]

	bindFailed atomic.Bool // the device has windows that do not work

	// Only the goroutine in Poll or Wait uses these.
	batch [64]C.struct_abi_wc
	turn  int              // the queue to poll first
	rung  *C.struct_abi_cq // the queue that the latest event was for

	mu sync.Mutex // guards each queue's reserved, and is held while a queue is added
}

// A queue is one of libibverbs' completion queues.
type queue struct {
	cq       *C.struct_abi_cq
	size     int
	reserved int
	armed    bool // used only by the goroutine in Wait

	// leftover counts the entries of closed queue pairs, until the queue is next seen empty.
	leftover atomic.Int64
}

func newCompletions(owner *deviceContext) (*completions, error) {
	channel, err := C.create_channel(owner.lib, owner.context)
	if channel == nil {
		return nil, fmt.Errorf("create a completion channel: %w", cause(err))
	}
	c := &completions{owner: owner, channel: channel}
	c.queues.Store(new([]*queue))
	c.ready, err = newEventFile(int(channel.fd), func() int {
		var rung *C.struct_abi_cq
		result := C.take_cq_event(owner.lib, channel, &rung)
		c.rung = rung
		return int(result)
	})
	if err == nil {
		_, err = c.add(firstCompletions)
	}
	if err != nil {
		return nil, errors.Join(err, c.destroy())
	}
	return c, nil
}

func (c *completions) all() []*queue { return *c.queues.Load() }

func (c *completions) add(size int) (*queue, error) {
	size = min(size, int(c.owner.attr.max_cqe))
	cq, err := C.create_cq(c.owner.lib, c.owner.context, C.int(size), c.channel)
	if cq == nil {
		return nil, fmt.Errorf("create a queue of %d completions: %w", size, withMemlock(cause(err)))
	}
	q := &queue{cq: cq, size: min(size, int(cq.cqe))}
	c.queues.Store(new(append(slices.Clip(c.all()), q)))
	c.Wake() // so that it is armed
	return q, nil
}

func (c *completions) destroy() (err error) {
	if c.ready != nil {
		c.ready.file.Close()
	}
	for _, q := range c.all() {
		err = errors.Join(err, released("a completion queue", C.destroy_cq(c.owner.lib, q.cq)))
	}
	result := C.destroy_channel(c.owner.lib, c.channel)
	if result == C.EBUSY && err == nil {
		// The device is gone, and the library counts a queue that it could not destroy.
		return os.NewFile(uintptr(c.channel.fd), "completion channel").Close()
	}
	return errors.Join(err, released("the completion channel", result))
}

// A reservation is one queue pair's entries in a queue.
type reservation struct {
	owner   *completions
	queue   *queue
	entries int
}

func (q *queue) free() int { return q.size - q.reserved - int(q.leftover.Load()) }

// reserve leaves an eighth of each queue for reservations that grow.
func (c *completions) reserve(entries int) (_ *reservation, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if most := int(c.owner.attr.max_cqe); entries > most-most/8 {
		return nil, fmt.Errorf("it needs %d completion entries, and a queue has at most %d; lower ms_async_rdma_peer_credits", entries, most)
	}
	queues := c.all()
	fits := func(q *queue) bool { return entries <= q.free()-q.size/8 }
	q := queues[len(queues)-1]
	if i := slices.IndexFunc(queues, fits); i >= 0 {
		q = queues[i]
	} else if q, err = c.add(1<<bits.Len(uint(max(2*q.size, 2*entries))) - 1); err != nil {
		return nil, err
	} else if !fits(q) {
		return nil, fmt.Errorf("it needs %d completion entries, and the device granted a queue of %d", entries, q.size)
	}
	q.reserved += entries
	return &reservation{c, q, entries}, nil
}

func (r *reservation) grow(entries int) error {
	r.owner.mu.Lock()
	defer r.owner.mu.Unlock()
	if entries > r.queue.free() {
		return fmt.Errorf("all %d entries of its completion queue are reserved", r.queue.size)
	}
	r.queue.reserved += entries
	r.entries += entries
	return nil
}

// release gives the entries back. Completions made under them may still be queued.
func (r *reservation) release() {
	r.owner.mu.Lock()
	r.queue.reserved -= r.entries
	r.queue.leftover.Add(int64(r.entries))
	r.owner.mu.Unlock()
	r.owner.Wake()
}

// Poll starts with another queue each time, so that a busy one starves none.
func (c *completions) Poll(dst []verbs.Completion) (filled int, err error) {
	queues := c.all()
	c.turn++
	for i := 0; i < len(queues) && filled < len(dst) && err == nil; i++ {
		var n int
		n, err = c.pollOne(queues[(c.turn+i)%len(queues)], dst[filled:])
		filled += n
	}
	c.turn %= len(queues)
	return filled, err
}

func (c *completions) pollOne(q *queue, dst []verbs.Completion) (filled int, _ error) {
	leftover := q.leftover.Load()
	for filled < len(dst) {
		room := min(len(dst)-filled, len(c.batch))
		n := int(C.poll_cq(q.cq, &c.batch[0], C.int(room)))
		if n < 0 {
			return filled, fmt.Errorf("ibverbs: poll %s: the driver returned %d", c.owner.name, n)
		}
		for i := range c.batch[:n] {
			dst[filled] = c.convert(&c.batch[i])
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

func (c *completions) convert(wc *C.struct_abi_wc) verbs.Completion {
	out := verbs.Completion{ID: uint64(wc.wr_id)}
	if wc.status != C.ABI_WC_SUCCESS {
		if wc.status == C.ABI_WC_MW_BIND_ERR {
			c.bindFailed.Store(true)
		}
		out.Status, out.Code, out.Vendor = failure(wc.status), uint8(wc.status), uint32(wc.vendor_err)
	} else if out.Len = uint32(wc.byte_len); wc.wc_flags&C.ABI_WC_WITH_IMM != 0 {
		out.Imm, out.HasImm = uint32(wc.imm_data), true
	}
	return out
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

func (c *completions) Wait() error {
	// Only a later completion raises an event, so after arming the caller must poll once more.
	if armedAny, err := c.arm(); armedAny || err != nil {
		return err
	}
	err := c.ready.next()
	switch {
	case err == nil:
		for _, q := range c.all() {
			q.armed = q.armed && q.cq != c.rung
		}
	case errors.Is(err, os.ErrDeadlineExceeded):
		// A Wake that this erases was meant for this call, which now returns.
		return c.ready.file.SetReadDeadline(time.Time{})
	default:
		return fmt.Errorf("ibverbs: wait for completions on %s: %w", c.owner.name, err)
	}
	return nil
}

func (c *completions) arm() (armedAny bool, _ error) {
	for _, q := range c.all() {
		if q.armed {
			continue
		}
		if err := errno(C.arm_cq(q.cq)); err != nil {
			return false, fmt.Errorf("ibverbs: ask %s for completion events: %w", c.owner.name, err)
		}
		q.armed, armedAny = true, true
	}
	return armedAny, nil
}

func (c *completions) Wake() {
	_ = c.ready.file.SetReadDeadline(time.Unix(1, 0)) // fails only after Close
}
