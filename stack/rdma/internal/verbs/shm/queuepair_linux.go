package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A queuePair's locks are taken in this order: device.mu, sender.mu, imports.mu, mailbox.mu.
type queuePair struct {
	// What Poll needs of a watched pair comes first, to share a cache line.
	in         ringReader    // guarded by device.mu
	idle       int           // looks since it last had work; guarded by device.mu
	cause      atomic.Uint32 // the verbs.Status that failed it
	backlogged atomic.Bool   // requests wait for room

	device   *device
	endpoint verbs.Endpoint
	own      *header
	peer     *header // nil until its hello is read

	// Set by the caller before the poller first sees the pair. A closed descriptor is -1.
	ringFD, listener, socket int
	awaited                  proof // what the dialer's hello must hold
	established              bool

	watched, closed bool // guarded by device.mu
	called          bool // guarded by mailbox.mu

	armed     atomic.Bool   // the poller is not watching; see expectAnswer
	epoch     atomic.Uint64 // times armed
	rungEpoch atomic.Uint64 // the peer's last epoch that got its doorbell

	receiver receiver
	sender   sender
	exports  exports
	imports  imports
}

const ringMappings = 2

func (d *device) NewQueuePair(config verbs.QueuePairConfig) (verbs.QueuePair, error) {
	depth := max(config.SendDepth, config.RecvDepth)
	if min(config.SendDepth, config.RecvDepth) < 1 || depth > maxDepth {
		return nil, fmt.Errorf("shm: queue depths of %d and %d are outside 1 to %d", config.SendDepth, config.RecvDepth, maxDepth)
	}
	if config.MaxSend < 0 || config.MaxSend > maxSend {
		return nil, fmt.Errorf("shm: chunks of %d bytes are above the limit of %d", config.MaxSend, maxSend)
	}
	if err := d.mappings.take(ringMappings, maxMappings); err != nil {
		return nil, fmt.Errorf("shm: %w", err)
	}
	segmentSize, segments := ringShape(depth, config.MaxSend)
	ring, ringFD, err := createShared("ring", headerSize+segments*segmentSize)
	if err != nil {
		d.mappings.give(ringMappings)
		return nil, err
	}
	q := &queuePair{device: d, own: headerOf(ring), ringFD: ringFD, listener: -1, socket: -1}
	q.endpoint = verbs.Endpoint{LID: verbs.SharedMemoryLID, QPN: d.lastQPN.Add(1)%(1<<24-1) + 1, MTU: 4096, MaxReads: 1}
	rand.Read(q.endpoint.GID[:])
	q.receiver.slots = verbs.Scratch[receive](config.RecvDepth)[:config.RecvDepth]
	q.sender.depth, q.sender.maxSend = config.SendDepth, config.MaxSend
	q.sender.out = newRingWriter(ring, segmentSize)
	if err := q.listen(); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *queuePair) Endpoint() verbs.Endpoint { return q.endpoint }

func (q *queuePair) MaxInline() int { return q.sender.maxSend }

func (q *queuePair) failed() bool { return q.cause.Load() != uint32(verbs.Success) }

func (q *queuePair) Fail() { q.fail(verbs.Flushed) }

// fail tells the peer, and leaves the flush to the poller. It reports whether
// this was the first failure.
func (q *queuePair) fail(cause verbs.Status) bool {
	if !q.cause.CompareAndSwap(uint32(verbs.Success), uint32(cause)) {
		return false
	}
	q.own.failed.Store(1)
	if q.socket >= 0 {
		_ = unix.Shutdown(q.socket, unix.SHUT_RDWR) // fails only if the peer is gone already
	}
	q.device.alert(q)
	return true
}

// abort fails the pair for a reason that no Status can tell, so an Event does.
func (q *queuePair) abort(reason error) {
	if !q.fail(verbs.DeviceError) {
		return
	}
	select {
	case q.device.events <- verbs.Event{Kind: verbs.QueuePairFatal, Port: 1, QPN: q.endpoint.QPN, Text: reason.Error()}:
	default:
	}
}

func (q *queuePair) Close() error {
	if q.closed {
		return nil
	}
	q.Fail()
	q.device.forget(q)
	q.endRendezvous()
	if q.socket >= 0 {
		q.device.discard(q.socket)
	}
	err := errors.Join(unix.Munmap(q.sender.out.mem), q.unmapImports())
	if q.in.mem != nil {
		err = errors.Join(err, unix.Munmap(q.in.mem))
	}
	q.device.mappings.give(ringMappings)
	return err
}

// pollLocked is a watched pair's turn in Poll.
func (q *queuePair) pollLocked(dst []verbs.Completion) int {
	q.idle++
	if q.backlogged.Load() {
		q.tryBacklog()
	}
	if q.failed() {
		return q.flushLocked(dst)
	}
	if _, ok := q.in.peek(); !ok {
		return 0
	}
	return q.receiveLocked(dst)
}

// armLocked asks for a doorbell and then looks once more. It reports whether
// the poller may stop watching.
func (q *queuePair) armLocked() bool {
	word := q.epoch.Add(1)<<epochShift | wantsData
	backlogged := q.backlogged.Load()
	if backlogged {
		word |= wantsRoom
	}
	q.own.armed.Store(word)
	if backlogged && !q.tryBacklog() || q.receivableLocked() {
		q.own.armed.Store(0)
		q.idle = 0
		return false
	}
	q.watched = false
	q.armed.Store(true)
	return true
}
