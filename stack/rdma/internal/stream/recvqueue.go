package stream

import (
	"encoding/binary"
	"fmt"
	"io"
	"syscall"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// An arrival is a chunk with bytes for the reader: a record, or one READ's worth
// of an offer.
type arrival struct {
	chunk    *chunk.Chunk
	off, end int          // the unread bytes
	loan     stack.Buffer // the Stream's own reference, while the chunk is lent and not all read
	spare    *chunk.Chunk // to be posted in place of a lent record
	offer    wire.Offer   // of an offer record: the part not yet asked for
	isOffer  bool
	lent     bool
}

// A recvQueue is what has arrived and is not yet read.
type recvQueue struct {
	records     ring[arrival]
	pulls       ring[arrival] // of the first record, which is an offer
	pullsDone   int           // the oldest of pulls, whose READs have completed
	placing     int           // bytes of the one READ into a reader's own memory; 0 if there is none
	placed      bool          // it has completed
	unreadBytes int64
	end         error // what follows the last record, once no more can come

	recordsTaken, takenAtLastLook uint64
	fullSince                     clock.Instant // since when the peer could not send for lack of a reader; or 0
}

func (q *recvQueue) init(t Terms) {
	q.records, q.pulls = newRing[arrival](max(t.Window, t.CephReceives)), newRing[arrival](t.PullDepth)
}

// next returns the arrival that holds the next bytes, if they are here.
func (q *recvQueue) next() *arrival {
	if q.pullsDone > 0 {
		return q.pulls.at(0)
	}
	if q.records.len() > 0 {
		if a := q.records.at(0); !a.isOffer {
			return a
		}
	}
	return nil
}

// received handles a completion of the receive queue.
func (s *Stream) received(c *verbs.Completion, now clock.Instant) {
	counters, q, w := s.config.Counters, &s.in, &s.window
	if c.Status != verbs.Success {
		s.receiveFailed(c)
		return
	}
	counters.ReceiveCompletions.Inc()
	if q.end != nil || w.posted.len() == 0 {
		return
	}
	s.lastHeard = now
	filled := w.posted.pop()
	offer, forReader, err := s.admit(filled.Mem, c, now)
	if err != nil {
		counters.BadRecords.Inc()
		q.end = fmt.Errorf("rdma: %s broke the protocol: it sent %w", s.config.Peer, err)
		s.Fail(q.end)
	}
	if !forReader {
		w.empty, w.repostNow = append(w.empty, filled), true
		return
	}
	a := q.records.slot()
	if a.chunk, a.isOffer = filled, offer.Len > 0; a.isOffer {
		a.offer = offer
	} else {
		a.end = int(c.Len)
	}
	q.records.commit()
	q.unreadBytes += int64(a.end + offer.Len)
	s.countEnqueued()
	if s.closed {
		s.discard()
		return
	}
	s.effects |= WakeReader | Busy
}

func (s *Stream) receiveFailed(c *verbs.Completion) {
	if c.ID&ExportID == ExportID {
		s.failed("the bind of a memory window", c)
		return
	}
	s.config.Counters.ReceiveCompletions.Inc()
	s.config.Counters.ReceiveErrors.Inc()
	s.failed("a receive", c)
}

func (s *Stream) countEnqueued() { s.config.Marks.Inqueue.Observe(s.config.Counters.Inqueue.Add(1)) }

// admit validates the record in mem, and applies the credits in its header. forReader
// is set for data and offers. On iWARP it first moves the header from the record's
// trailer into c.
func (s *Stream) admit(mem []byte, c *verbs.Completion, now clock.Instant) (offer wire.Offer, forReader bool, err error) {
	n := int(c.Len)
	if n > len(mem) || s.terms.Ceph || !c.HasImm {
		if s.terms.trailer() == 0 || n < verbs.TrailerSize || n > len(mem) {
			forReader, err = s.admitBare(n, len(mem), c.HasImm)
			return offer, forReader, err
		}
		n -= verbs.TrailerSize
		c.Len, c.Imm = uint32(n), binary.LittleEndian.Uint32(mem[n:])
	}
	kind, grant, err := wire.ParseHeader(c.Imm, n)
	if err == nil && kind == wire.KindOffer {
		offer, err = wire.ParseOffer(mem[:n])
	}
	switch {
	case err != nil:
	case kind == wire.KindControl:
		err = s.ledger.ReceiveControl(grant)
	case kind == wire.KindFiller:
		err = s.ledger.ReceiveFiller(grant)
	default:
		err, forReader = s.ledger.ReceiveData(grant), true
	}
	if err != nil {
		return offer, false, err
	}
	s.credited(grant.Data, now)
	if forReader && s.terms.Elastic {
		s.noteDemand(n, grant.Flags, now)
	}
	return offer, forReader, nil
}

// admitBare is admit for a SEND of n bytes with no header: a FIN, or data in the ceph dialect.
func (s *Stream) admitBare(n, room int, hasImm bool) (forReader bool, err error) {
	switch {
	case n > room:
		return false, fmt.Errorf("%d bytes for a chunk of %d", n, room)
	case n == 0 && !hasImm:
		s.config.Counters.Fins.Inc()
		s.in.end = io.EOF
		s.Fail(fmt.Errorf("rdma: %s closed the connection: %w", s.config.Peer, syscall.EPIPE))
		return false, nil
	case s.terms.Ceph:
		return n > 0, nil
	}
	return false, fmt.Errorf("%d bytes with no header", n)
}

// finishRecord drops the first record, and earns its credit.
func (s *Stream) finishRecord() {
	q, w := &s.in, &s.window
	a := q.records.at(0)
	empty, isOffer := a.chunk, a.isOffer
	if a.lent {
		a.loan.Release()
		empty = a.spare
	} else {
		s.config.Counters.Inqueue.Add(-1)
	}
	q.records.drop()
	if s.state != Finished {
		w.empty = append(w.empty, empty)
	} else if empty != nil {
		empty.Pool.Put(empty)
	}
	q.recordsTaken++
	if s.terms.Ceph {
		w.repostNow = true
	} else {
		s.ledger.Take(isOffer)
	}
}

// discard drops what a closed Stream has not read. The credits still go back,
// since the peer may be closing too, and waiting for its offers to be taken.
func (s *Stream) discard() {
	q := &s.in
	for q.pullsDone > 0 {
		s.finishPull()
	}
	if q.pulls.len() > 0 || s.Placing() {
		return // the device is still writing to them
	}
	for q.records.len() > 0 {
		s.finishRecord()
	}
	q.unreadBytes = 0
}
