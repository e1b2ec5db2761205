package stream

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	// controlSends and MaxPulls are the send queue's slots for control records
	// and for READs. Neither competes with data.
	controlSends = credit.ControlWindow + 1
	MaxPulls     = 8

	// SendReserve is the part of a send queue that is not for data: those two, and the FIN.
	SendReserve = controlSends + MaxPulls + 1

	// longestChain is the most data records in one post.
	longestChain = 8
)

type requestKind uint8

const (
	dataRequest requestKind = iota // a data or offer record
	fillerRequest
	controlRequest
	pullRequest
	finRequest
)

// A request is an entry of the send queue that is not known to be complete.
type request struct {
	kind      requestKind
	signalled bool
	done      bool         // on iWARP: complete, but behind a READ that is not
	chunk     *chunk.Chunk // of the send pool, or nil
	timing
}

// A timing is the history of one send.
type timing struct {
	waited   time.Duration // in the internal queues
	postedAt clock.Instant
}

// A pendingOffer is memory that the peer has yet to pull.
type pendingOffer struct {
	record uint64 // its place among the records that spend credits
	memory stack.Buffer
	timing
}

// A sendQueue is what was sent and is not known to have arrived.
type sendQueue struct {
	direct verbs.DirectSender // nil if the queue pair is none
	op     verbs.Op           // of a record

	// The payload that fits inline, in a short receive and in a chunk.
	maxInline, maxShort, maxLong int

	signalEvery int

	inFlight        ring[request]
	dataInFlight    int // with fillers
	controlInFlight int
	unsignalled     int // the newest of inFlight, whose completion nothing will report
	finSent         bool
	lastCompletion  clock.Instant

	offers                   ring[pendingOffer]
	recordsSent, recordsDone uint64 // a record is done when its credit is back
	lastPulled               clock.Instant
	fewestCredits            int

	creditClaim, chunkClaim chunk.Claim
	blockedIn               Queue         // where the writer waits
	blockedAt, enteredAt    clock.Instant // since when, in any queue and in that one

	// What is being built. It is posted before the Stream's method returns.
	chain        []verbs.Request
	gathered     [][]byte
	offerScratch [longestChain][wire.OfferSize]byte
}

// trailer returns the bytes that follow each record's payload.
func (t Terms) trailer() int {
	if t.IWARP && !t.Ceph {
		return verbs.TrailerSize
	}
	return 0
}

func (q *sendQueue) init(t Terms, credits, maxInline int) {
	q.op, q.signalEvery, q.fewestCredits = verbs.SendImm, min(max(t.ConcurrentSends/2, 1), 16), credits
	if t.Ceph {
		q.op, q.signalEvery = verbs.Send, 1
	}
	trailer := t.trailer()
	if trailer > 0 {
		q.op = verbs.SendTrailed
	}
	q.maxInline, q.maxShort, q.maxLong = maxInline-trailer, wire.ShortReceive-trailer, t.ChunkSize-trailer
	q.inFlight, q.offers = newRing[request](t.ConcurrentSends+SendReserve), newRing[pendingOffer](t.Window)
	q.chain, q.gathered = verbs.Scratch[verbs.Request](longestChain), verbs.Scratch[[]byte](longestChain)
}

// newest returns the i'th newest request in flight.
func (q *sendQueue) newest(i int) *request { return q.inFlight.at(q.inFlight.len() - 1 - i) }

// oldest returns the oldest request in flight that matches, or nil.
func (q *sendQueue) oldest(match func(*request) bool) *request {
	for i := range q.inFlight.len() {
		if r := q.inFlight.at(i); match(r) {
			return r
		}
	}
	return nil
}

func (q *sendQueue) signalLast() {
	q.chain[len(q.chain)-1].Signalled = true
	q.newest(0).signalled = true
	q.unsignalled = 0
}

// sendDirectly sends a record, if that can be finished at once.
func (q *sendQueue) sendDirectly(imm uint32, parts [][]byte, n int) bool {
	return q.direct != nil && len(q.chain) == 0 && q.direct.TrySend(q.op, imm, parts, n)
}

// chain adds a request to the next post.
func (s *Stream) chain(req *verbs.Request, r request) {
	q := &s.out
	q.unsignalled++
	req.ID = s.config.ID | uint64(q.inFlight.tail)&sequenceMask
	q.chain = append(q.chain, *req)
	q.inFlight.push(r)
	if r.kind != dataRequest || q.unsignalled >= q.signalEvery {
		q.signalLast()
	}
}

// post posts the chain, if there is one. The clock is read after the post,
// while the peer is already at work.
func (s *Stream) post() {
	q := &s.out
	if len(q.chain) == 0 {
		return
	}
	if err := s.config.QueuePair.PostSend(q.chain); err != nil {
		s.config.Counters.FailedPosts.Inc()
		s.Fail(fmt.Errorf("rdma: post a send to %s: %w", s.config.Peer, err))
	}
	now := s.config.Clock.Now()
	for i := range q.chain {
		q.newest(i).postedAt = now
	}
	q.chain = q.chain[:0]
}

// sendEmpty sends a record with no payload, and reports whether it is in flight.
func (s *Stream) sendEmpty(kind wire.Kind, r requestKind) bool {
	q := &s.out
	imm := wire.Header(kind, s.ledger.Next())
	// A signalled request also settles the unsignalled ones before it.
	if q.unsignalled == 0 && q.sendDirectly(imm, nil, 0) {
		return false
	}
	s.chain(&verbs.Request{Op: q.op, Imm: imm}, request{kind: r})
	s.post()
	return true
}

func (s *Stream) sendControl() {
	if s.out.controlInFlight == controlSends || s.out.finSent || !s.Active() {
		return
	}
	if s.sendEmpty(wire.KindControl, controlRequest) {
		s.out.controlInFlight++
	}
	s.ledger.SentControl()
	s.config.Counters.ControlRecords.Inc()
}

// sendFillers spends up to n credits on nothing, so that the peer's window can shrink.
func (s *Stream) sendFillers(n int) {
	q := &s.out
	for ; n > 0 && s.state == Open && q.dataInFlight < s.terms.ConcurrentSends; n-- {
		if s.sendEmpty(wire.KindFiller, fillerRequest) {
			q.dataInFlight++
		}
		s.ledger.SentData()
		q.recordsSent++
	}
}

// sendFin ends the stream, once the peer has pulled all that was offered.
func (s *Stream) sendFin() {
	if s.out.finSent || s.out.offers.len() > 0 {
		return
	}
	s.out.finSent = true
	s.chain(&verbs.Request{Op: verbs.Send}, request{kind: finRequest})
	s.post()
}

// sent handles a completion of the send queue, which also stands for the
// requests before it that were not signalled.
func (s *Stream) sent(c *verbs.Completion, now clock.Instant) {
	q := &s.out
	s.config.Counters.SendCompletions.Inc()
	n := int((c.ID-uint64(q.inFlight.head))&sequenceMask) + 1
	if c.Status != verbs.Success {
		operation := "a SEND"
		if n <= q.inFlight.len() && q.inFlight.at(n-1).kind == pullRequest {
			operation = "an RDMA READ"
		}
		s.countSendError(c.Status)
		s.failed(operation, c)
		return
	}
	if n > q.inFlight.len() {
		s.Fail(fmt.Errorf("rdma: %s completed a send to %s that was not posted", s.config.Device, s.config.Peer))
		return
	}
	if q.lastCompletion = now; s.terms.IWARP {
		n = q.completeInOrder(n)
	}
	s.retire(n, true)
	if q.blockedIn == ForSendSlot {
		s.effects |= WakeWriter
	}
}

// completeInOrder marks the n'th oldest request complete, and returns how many can now
// be retired in order. siw may complete a SEND before earlier READs, and fencing each
// SEND to prevent that stalls its queue (Linux 6.1).
func (q *sendQueue) completeInOrder(n int) (done int) {
	isRead := q.inFlight.at(n-1).kind == pullRequest
	for i := range n {
		r := q.inFlight.at(i)
		r.done = r.done || isRead || r.kind != pullRequest
	}
	for done < q.inFlight.len() && q.inFlight.at(done).done {
		done++
	}
	return done
}

func (s *Stream) countSendError(status verbs.Status) {
	c := s.config.Counters
	c.SendErrors.Inc()
	switch status {
	case verbs.RetryExceeded:
		c.RetryErrors.Inc()
	case verbs.RNRRetryExceeded:
		c.RNRErrors.Inc()
	case verbs.Flushed:
		c.FlushErrors.Inc()
	}
}

// retire frees what the n oldest requests hold.
func (s *Stream) retire(n int, succeeded bool) {
	q, records := &s.out, 0
	for range n {
		r := q.inFlight.pop()
		switch {
		case r.kind == dataRequest:
			records++
		case r.kind == fillerRequest:
			q.dataInFlight--
		case r.kind == controlRequest:
			q.controlInFlight--
		case r.kind == pullRequest && succeeded:
			s.pulled()
		case r.kind == finRequest && succeeded && !s.terms.IWARP: // there the peer's hang-up is the only proof of delivery
			s.Fail(errEnded)
		}
		if r.chunk != nil {
			r.chunk.Pool.Put(r.chunk)
		}
	}
	if records > 0 {
		q.dataInFlight -= records
		s.config.Counters.InFlight.Add(int64(-records))
		s.config.Credits.Release(records)
	}
}

// credited handles a record that returned n credits. They come back in the order
// of their records, so the credit of an offer says that it has been pulled.
func (s *Stream) credited(n int, now clock.Instant) {
	q := &s.out
	q.recordsDone += uint64(n)
	for q.offers.len() > 0 && q.offers.at(0).record < q.recordsDone {
		memory := q.offers.pop().memory
		s.config.Counters.OfferedBytesDone.Add(uint64(memory.Len()))
		memory.Release()
		q.lastPulled = now
	}
	if q.blockedIn == ForPeerCredit && s.ledger.Held() > 0 {
		s.effects |= WakeWriter
	}
}
