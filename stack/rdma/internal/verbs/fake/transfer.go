package fake

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const retryForEver = 7

// pairsLocked returns the open queue pairs, in an order that repeats from run to run.
func (f *fabric) pairsLocked() []*queuePair {
	return slices.SortedFunc(maps.Values(f.pairs), func(a, b *queuePair) int {
		return cmp.Compare(a.endpoint.QPN, b.endpoint.QPN)
	})
}

// peerLocked returns the other end, or nil unless the two name each other.
func (q *queuePair) peerLocked() *queuePair {
	peer := q.fabric.pairs[q.remote.QPN]
	if peer == nil || !peer.connected || peer.endpoint.PSN != q.remote.PSN ||
		peer.remote.QPN != q.endpoint.QPN || peer.remote.PSN != q.endpoint.PSN {
		return nil
	}
	return peer
}

// scheduleLocked has q's requests carried out by the next Poll of any device.
func (q *queuePair) scheduleLocked() {
	if q.scheduled || len(q.sends) == 0 {
		return
	}
	q.scheduled = true
	q.fabric.runnable = append(q.fabric.runnable, q)
	q.device.Wake()
	if peer := q.peerLocked(); peer != nil {
		peer.device.Wake()
	}
}

func (f *fabric) runLocked() {
	for i := 0; i < len(f.runnable); i++ { // a failure schedules the peer
		q := f.runnable[i]
		q.scheduled = false
		q.runLocked()
	}
	f.runnable = f.runnable[:0]
}

func (q *queuePair) runLocked() {
	faults := &q.device.host.faults
	for len(q.sends) > 0 && faults.heldSends == 0 && faults.frozen == 0 && !q.device.dead {
		q.overtakeReadsLocked()
		status, waits := q.carryOutLocked(&q.sends[0])
		if waits {
			return
		}
		q.endRequestLocked(status)
		if status != verbs.Success {
			q.failLocked()
		}
	}
}

func (q *queuePair) carryOutLocked(r *request) (status verbs.Status, waits bool) {
	peer, faults := q.peerLocked(), &q.device.host.faults
	if peer == nil || peer.failed || peer.device.dead || !q.reachesLocked(peer, r.Len) {
		return verbs.RetryExceeded, false
	}
	if q.link.MTU != peer.link.MTU {
		_ = q.fabric.misuseLocked("the two ends use MTUs of %d and %d", q.link.MTU, peer.link.MTU)
		return verbs.RemoteInvalid, false
	}
	if r.Op != verbs.Read && len(peer.receives) == 0 {
		if !r.notReady {
			r.notReady = true
			q.fabric.stats.NotReady++
		}
		return verbs.RNRRetryExceeded, q.link.RNRRetryCount == retryForEver && !q.iWARP()
	}
	if forced := faults.request(); forced != verbs.Success {
		return forced, false
	}
	if r.Op == verbs.Read {
		return peer.serveReadLocked(r), false
	}
	return peer.deliverLocked(r), false
}

func (q *queuePair) deliverLocked(r *request) verbs.Status {
	if crc32.ChecksumIEEE(r.bytes) != r.checksum {
		_ = q.fabric.misuseLocked("the memory of SEND %#x changed while it was posted", r.ID)
	}
	if r.Len > len(q.receives[0].bytes) {
		q.endReceiveLocked(verbs.Completion{Status: verbs.LocalLength})
		q.failLocked()
		return verbs.RemoteInvalid
	}
	c := verbs.Completion{Len: uint32(copy(q.receives[0].bytes, r.bytes))}
	if r.Op == verbs.SendImm {
		c.Imm, c.HasImm = r.Imm, true
	}
	q.endReceiveLocked(c)
	q.fabric.stats.Sends++
	return verbs.Success
}

func (q *queuePair) serveReadLocked(r *request) verbs.Status {
	for _, export := range q.exports {
		public := export.public
		off, size := r.RemoteAddr-public.Addr, uint64(len(public.Mem))
		if public.RKey == r.RKey && off <= size && uint64(r.Len) <= size-off {
			copy(r.bytes, public.Mem[off:])
			q.fabric.stats.Reads++
			return verbs.Success
		}
	}
	q.failLocked()
	q.device.raiseLocked(verbs.Event{Kind: verbs.QueuePairFatal, QPN: q.endpoint.QPN, Text: "local access violation"})
	return verbs.RemoteAccess
}

// endRequestLocked ends the oldest request.
func (q *queuePair) endRequestLocked(status verbs.Status) {
	r := q.sends[0]
	q.sends = q.sends[1:]
	r.release()
	q.unsignalled++
	if status == verbs.Success && !r.Signalled {
		return
	}
	q.held = append(q.held, entry{Completion: verbs.Completion{ID: r.ID, Status: status}, pair: q, sends: q.unsignalled})
	q.unsignalled = 0
	if q.device.host.faults.heldCompletions == 0 || status != verbs.Success {
		q.releaseCompletionsLocked()
	}
}

func (q *queuePair) releaseCompletionsLocked() {
	for _, e := range q.held {
		q.device.completeLocked(e)
	}
	q.held = q.held[:0]
}

// endReceiveLocked ends the oldest receive.
func (q *queuePair) endReceiveLocked(c verbs.Completion) {
	r := q.receives[0]
	q.receives = q.receives[1:]
	r.release()
	c.ID = r.id
	if c.Status != verbs.Flushed || !q.device.host.config.DropReceives {
		q.device.completeLocked(entry{Completion: c, pair: q, receives: 1})
	}
}

func (q *queuePair) failLocked() {
	q.failed = true
	q.flushLocked()
	if peer := q.peerLocked(); peer != nil {
		peer.scheduleLocked() // a SEND that waits for a receive waits in vain
	}
}

func (q *queuePair) flushLocked() {
	q.releaseCompletionsLocked()
	for len(q.sends) > 0 {
		q.endRequestLocked(verbs.Flushed)
	}
	for len(q.receives) > 0 {
		q.endReceiveLocked(verbs.Completion{Status: verbs.Flushed})
	}
}
