package rdma

import (
	"fmt"
	"io"
	"syscall"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// An arrival is a chunk with bytes for the reader: a record, or one READ's worth
// of an offer.
type arrival struct {
	chunk    *chunk
	off, end int          // the unread bytes
	loan     stack.Buffer // the socket's own reference, once the chunk is lent
	spare    *chunk       // to be posted in place of a lent record
	offer    wire.Offer   // of an offer record: the part not yet asked for
	isOffer  bool
}

func (a *arrival) lent() bool { return a.loan.Len() > 0 }

// receiving is the half of a socket's state that reads use. Each of its chunks
// is in one of posted, unposted, records and pulls.
type receiving struct {
	pool      *pool
	posted    ring[*chunk]
	unposted  []*chunk // empty, and waiting to be posted in one chain
	repostNow bool
	receives  []verbs.Receive // scratch

	records     ring[arrival]
	pulls       ring[arrival] // of the first record, which is an offer
	pullsDone   int           // the oldest of pulls, whose READs have completed
	unreadBytes int64
	end         error // what follows the last record, once no more can come

	recordsTaken, takenAtLastLook uint64
	fullSince                     instant // since when the peer could not send for lack of a reader; or 0
}

func (s *socket) repostLocked() {
	s.repostNow = false
	if len(s.unposted) == 0 {
		return
	}
	s.receives = s.receives[:0]
	for _, c := range s.unposted {
		s.receives = append(s.receives, verbs.Receive{ID: s.id | receiveBit, Region: c.region, Off: c.off, Len: len(c.mem)})
		s.posted.push(c)
	}
	s.unposted = s.unposted[:0]
	s.ledger.Reposted()
	if err := s.qp.PostRecv(s.receives); err != nil {
		s.failLocked(fmt.Errorf("rdma: post receives for %s: %w", s.peer, err))
	}
}

// receivedLocked handles a completion of the receive queue.
func (s *socket) receivedLocked(c *verbs.Completion, now instant) {
	s.counters.receiveCompletions.Inc()
	if c.Status != verbs.Success {
		s.counters.receiveErrors.Inc()
		s.failedLocked("a receive failed", c.Status)
		return
	}
	if s.end != nil || s.posted.len() == 0 {
		return
	}
	s.lastHeard = now
	a := arrival{chunk: s.posted.pop(), end: int(c.Len)}
	forReader, err := s.admitLocked(&a, c, now)
	if err != nil {
		s.counters.badRecords.Inc()
		s.end = fmt.Errorf("rdma: %s broke the protocol: it sent %w", s.peer, err)
		s.failLocked(s.end)
	}
	if !forReader {
		s.unposted = append(s.unposted, a.chunk)
		s.repostNow = true
		return
	}
	s.records.push(a)
	s.unreadBytes += int64(a.end + a.offer.Len)
	s.counters.enqueued()
	if s.closed {
		s.discardLocked()
		return
	}
	s.reader.notify()
	s.device.dispatcher.noteBusy(s, now)
}

// admitLocked checks a record and enters its credits.
func (s *socket) admitLocked(a *arrival, c *verbs.Completion, now instant) (forReader bool, err error) {
	switch {
	case a.end > len(a.chunk.mem):
		return false, fmt.Errorf("%d bytes for a chunk of %d", a.end, len(a.chunk.mem))
	case a.end == 0 && !c.HasImm:
		s.counters.fins.Inc()
		s.end = io.EOF
		s.failLocked(fmt.Errorf("rdma: %s closed the connection: %w", s.peer, syscall.EPIPE))
		return false, nil
	case s.ceph:
		return a.end > 0, nil
	case !c.HasImm:
		return false, fmt.Errorf("%d bytes with no header", a.end)
	}
	kind, grant, err := wire.ParseHeader(c.Imm, a.end)
	if err == nil && kind == wire.KindOffer {
		a.offer, err = wire.ParseOffer(a.chunk.mem[:a.end])
		a.isOffer, a.end = true, 0
	}
	switch {
	case err != nil:
	case kind == wire.KindControl:
		err = s.ledger.ReceiveControl(grant)
	default:
		err = s.ledger.ReceiveData(grant)
	}
	if err != nil {
		return false, err
	}
	if grant.Data > 0 {
		s.creditedLocked(grant.Data, now)
	}
	return kind != wire.KindControl, nil
}

// finishRecordLocked drops the first record, and earns its credit.
func (s *socket) finishRecordLocked() {
	a := s.records.pop()
	empty := a.chunk
	if a.lent() {
		a.loan.Release()
		empty = a.spare
	} else {
		s.counters.inqueue.Add(-1)
	}
	if s.state != finished {
		s.unposted = append(s.unposted, empty)
	} else if empty != nil {
		s.pool.put(empty)
	}
	s.recordsTaken++
	if s.ceph {
		s.repostNow = true
	} else {
		s.ledger.Take(a.isOffer)
	}
}

// discardLocked drops what a closed socket has not read. The credits still go
// back, since the peer may be closing too, and waiting for its offers to be taken.
func (s *socket) discardLocked() {
	for s.pullsDone > 0 {
		s.finishPullLocked()
	}
	if s.pulls.len() > 0 {
		return // the device is still writing to them
	}
	for s.records.len() > 0 {
		s.finishRecordLocked()
	}
	s.unreadBytes = 0
}
