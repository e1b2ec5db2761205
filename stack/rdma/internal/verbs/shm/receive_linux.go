package shm

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A receiver is a receive queue. PostRecv fills its slots and the poller empties them.
type receiver struct {
	slots         []receive
	posted, taken atomic.Uint64
	tail          int // the slot to post next

	// Guarded by device.mu.
	head      int
	finished  uint64 // segments
	ringEnded bool   // nothing more is taken from the peer's ring
	reported  bool   // a completion has told why the pair failed
}

type receive struct {
	id   uint64
	room []byte
}

// memoryOf returns the local memory that a request names.
func memoryOf(region *verbs.Region, off, n int) (mem []byte, ok bool) {
	if region == nil || off < 0 || n < 0 || n > len(region.Mem)-off {
		return nil, false
	}
	return region.Mem[off : off+n], true
}

func (q *queuePair) PostRecv(receives []verbs.Receive) error {
	if q.closed {
		return errClosed
	}
	r := &q.receiver
	posted := r.posted.Load() + uint64(len(receives))
	if posted-r.taken.Load() > uint64(len(r.slots)) {
		return fmt.Errorf("shm: more than %d receives: %w", len(r.slots), verbs.ErrQueueFull)
	}
	tail := r.tail
	for i := range receives {
		one := &receives[i]
		room, ok := memoryOf(one.Region, one.Off, one.Len)
		if !ok {
			return fmt.Errorf("shm: a receive of %d bytes at %d lies outside its region", one.Len, one.Off)
		}
		r.slots[tail] = receive{one.ID, room}
		if tail++; tail == len(r.slots) {
			tail = 0
		}
	}
	r.tail = tail
	r.posted.Store(posted)
	if q.failed() {
		q.device.alert(q)
		return nil
	}
	q.own.posted.Store(posted)
	if q.established {
		q.notify(wantsRoom)
	}
	return nil
}

func (r *receiver) pop() receive {
	slot := r.slots[r.head]
	if r.head++; r.head == len(r.slots) {
		r.head = 0
	}
	return slot
}

var errNoReceive = errors.New("the peer sent with no receive posted")

// receiveLocked copies SENDs from the peer's ring into posted receives.
func (q *queuePair) receiveLocked(dst []verbs.Completion) (n int) {
	r := &q.receiver
	taken := r.taken.Load()
	for n < len(dst) && !r.ringEnded {
		word, ok := q.in.peek()
		if !ok {
			break
		}
		sent, err := q.in.take(word)
		if err == nil && sent.kind == jumpRecord {
			r.finished++
			q.own.finished.Store(r.finished)
			q.notify(wantsRoom)
			continue
		}
		if err == nil && taken+uint64(n) == r.posted.Load() {
			err = errNoReceive
		}
		if err != nil {
			r.ringEnded = true
			q.abort(err)
			break
		}
		slot := r.pop()
		if len(sent.payload) <= len(slot.room) {
			length := copyPieces(slot.room, sent.payload)
			dst[n] = verbs.Completion{ID: slot.id, Len: uint32(length), Imm: sent.imm, HasImm: sent.kind == immRecord}
		} else {
			dst[n] = verbs.Completion{ID: slot.id, Status: verbs.LocalLength}
			r.ringEnded, r.reported = true, true
			q.Fail()
		}
		n++
	}
	r.taken.Store(taken + uint64(n))
	q.idle = 0
	return n
}

// flushLocked gives what a failed pair's ring still holds, and then its receives.
func (q *queuePair) flushLocked(dst []verbs.Completion) (n int) {
	r := &q.receiver
	if q.peer != nil && !r.ringEnded {
		if n = q.receiveLocked(dst); n == len(dst) {
			return n
		}
	}
	r.ringEnded = true
	for ; n < len(dst) && r.taken.Load() != r.posted.Load(); n++ {
		dst[n] = verbs.Completion{ID: r.pop().id, Status: verbs.Flushed}
		if !r.reported && q.cause.Load() == uint32(verbs.DeviceError) {
			dst[n].Status, r.reported = verbs.DeviceError, true
		}
		r.taken.Add(1)
	}
	return n
}

// receivableLocked reports whether Poll would find anything to receive or flush.
func (q *queuePair) receivableLocked() bool {
	if q.failed() {
		return q.receiver.taken.Load() != q.receiver.posted.Load()
	}
	_, ok := q.in.peek()
	return ok
}
