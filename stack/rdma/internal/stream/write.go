package stream

import (
	"net"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// A batch is the data and offer records that are posted, and counted, together.
type batch struct {
	records, pieces, chunkedBytes int
	holdsChunk                    bool
}

// WriteError returns why nothing more can be written, or nil.
func (s *Stream) WriteError() error {
	if s.closed {
		return net.ErrClosed
	}
	return s.fault
}

// WriteRecord is the fast path: it sends p if p fits in one record and nothing has to
// be waited for. If it returns false, the caller must follow with Write or EndWrite.
func (s *Stream) WriteRecord(p []byte) bool {
	if s.state != Open || len(p) == 0 || len(p) > min(s.recordLimit(), s.terms.InlineThreshold) || !s.hasCredit() {
		return false
	}
	q, b := &s.out, batch{pieces: 1, chunkedBytes: len(p)}
	q.gathered = append(q.gathered, p)
	step, _ := s.send(wire.KindData, q.gathered, len(p), &b)
	s.flush(&b)
	return step == Done && s.state == Open
}

func (s *Stream) hasCredit() bool { return s.terms.Ceph || s.ledger.Held() > 0 }

// recordLimit returns the most bytes that the next record may carry.
func (s *Stream) recordLimit() int {
	if s.ledger.NextIsShort() {
		return s.out.maxShort
	}
	return s.out.maxLong
}

// Write sends as much of cur as there is room for. If it returns Wait, queue says what
// for; if Grow, the send pool must grow. The caller must call EndWrite after the last
// Write of a Cursor.
func (s *Stream) Write(cur *Cursor) (step Step, queue Queue, err error) {
	var b batch
	for step == Done && s.state == Open && cur.more() {
		if step, queue = s.addRecord(cur, &b); len(s.out.chain) == longestChain {
			s.flush(&b)
		}
	}
	s.flush(&b)
	if s.state != Open {
		return Done, NoQueue, s.WriteError()
	}
	return step, queue, nil
}

// EndWrite gives up the writer's place in any queue, and what it did not use.
func (s *Stream) EndWrite(cur *Cursor) {
	if s.out.blockedIn != NoQueue {
		s.unblock(s.config.Clock.Now())
	}
	s.leaveGates()
	cur.staged.Release()
}

// addRecord sends or chains the next record, unless it lacks something.
func (s *Stream) addRecord(cur *Cursor, b *batch) (Step, Queue) {
	q := &s.out
	if !s.hasCredit() {
		return Wait, ForPeerCredit
	}
	if piece := cur.Rest[0]; piece.Len() > s.terms.InlineThreshold {
		memory := cur.staged
		if memory.Len() == 0 {
			memory = piece.Slice(cur.off, min(piece.Len(), cur.off+wire.MaxOffer))
		}
		if offer, ok := s.config.Arena.Locate(memory); ok {
			return s.addOffer(cur, b, offer, memory)
		}
		if cur.Taken >= cur.stageFrom {
			// The copy is made only once it is sure to be sent.
			if step, queue := s.claim(wire.OfferSize); step != Done {
				return step, queue
			}
			return Stage, NoQueue
		}
	}

	gathered, n := cur.gather(q.gathered, s.recordLimit(), s.terms.InlineThreshold)
	parts := gathered[len(q.gathered):]
	step, queue := s.send(wire.KindData, parts, n, b)
	if step == Done {
		s.pass(cur, parts, b)
		b.chunkedBytes += n
	}
	if len(q.chain) == 0 || step != Done { // nothing refers to the parts
		clear(parts)
		gathered = gathered[:len(q.gathered)]
	}
	q.gathered = gathered
	return step, queue
}

// pass moves the Cursor past parts, and counts the pieces that they end.
func (s *Stream) pass(cur *Cursor, parts [][]byte, b *batch) {
	for _, part := range parts {
		size, staged := cur.Rest[0].Len(), cur.wasStaged
		switch {
		case !cur.advance(len(part)) || size == 0:
		case staged:
			s.config.Counters.StagedPieces.Inc()
		case size > s.terms.InlineThreshold:
			s.config.Counters.UnstagedPieces.Inc()
			b.pieces++
		default:
			b.pieces++
		}
	}
}

// addOffer offers exported memory, and keeps it until the record's credit returns.
func (s *Stream) addOffer(cur *Cursor, b *batch, offer wire.Offer, memory stack.Buffer) (Step, Queue) {
	q, c := &s.out, s.config.Counters
	payload, first := q.offerScratch[len(q.chain)][:], len(q.gathered)
	offer.Put(payload)
	q.gathered = append(q.gathered, payload)
	if step, queue := s.send(wire.KindOffer, q.gathered[first:], wire.OfferSize, b); step != Done {
		return step, queue
	}
	pieces := &c.DirectPieces
	if cur.staged.Len() > 0 {
		c.StagedBytes.Add(uint64(offer.Len))
		cur.staged, cur.wasStaged, pieces = stack.Buffer{}, true, &c.StagedPieces
	} else {
		memory = memory.Retain()
	}
	q.offers.push(pendingOffer{record: q.recordsSent - 1, memory: memory})
	c.OfferedBytes.Add(uint64(offer.Len))
	if cur.advance(offer.Len) {
		pieces.Inc()
	}
	return Done, NoQueue
}

// send spends a credit on a record of n bytes. Unless the provider can deliver it
// immediately, the record also needs the resources from claim, and is added to the
// chain.
func (s *Stream) send(kind wire.Kind, parts [][]byte, n int, b *batch) (Step, Queue) {
	q := &s.out
	var imm uint32
	if !s.terms.Ceph {
		imm = wire.Header(kind, s.ledger.NextData())
	}
	if !q.sendDirectly(imm, parts, n) {
		if step, queue := s.claim(n); step != Done {
			return step, queue
		}
		s.chainRecord(imm, parts, n, b)
	}
	if !s.terms.Ceph {
		s.ledger.SentData()
	}
	q.recordsSent++
	b.records++
	return Done, NoQueue
}

// claim gets what a posted record of n bytes holds until it completes: a slot
// in the send queue, one of the worker's credits, and perhaps a chunk.
func (s *Stream) claim(n int) (Step, Queue) {
	q, pool := &s.out, s.config.Memory.Send
	switch {
	case q.dataInFlight == s.terms.ConcurrentSends:
		return Wait, ForSendSlot
	case !s.config.Credits.Take(&q.creditClaim):
		return Wait, ForCredit
	case n <= q.maxInline || pool.Gate.Take(&q.chunkClaim):
		return Done, NoQueue
	case pool.Gate.Free() == 0 && pool.MayGrow():
		return Grow, NoQueue
	}
	return Wait, ForChunk
}

// chainRecord spends what claim got on a request.
func (s *Stream) chainRecord(imm uint32, parts [][]byte, n int, b *batch) {
	q, r := &s.out, request{kind: dataRequest}
	req := verbs.Request{Op: q.op, Imm: imm, Len: n, Inline: parts}
	if n > q.maxInline {
		q.chunkClaim.Spend()
		r.chunk, b.holdsChunk = s.config.Memory.Send.Get(), true
		mem := r.chunk.Mem[:0]
		for _, part := range parts {
			mem = append(mem, part...)
		}
		req.Region, req.Off, req.Inline = r.chunk.Region, r.chunk.Off, nil
	}
	q.creditClaim.Spend()
	q.dataInFlight++
	s.chain(&req, r)
}

// flush posts and counts a batch, and starts the next.
func (s *Stream) flush(b *batch) {
	q, c := &s.out, s.config.Counters
	if b.records > 0 {
		chained := len(q.chain)
		if chained > 0 {
			s.postRecords(b.holdsChunk)
		}
		if q.blockedIn != NoQueue || q.offers.len() > 0 {
			s.stampRecords(chained)
		}
		c.SentChunks.Add(uint64(b.records))
		c.ChunkedBytes.Add(uint64(b.chunkedBytes))
		c.InlinePieces.Add(uint64(b.pieces))
		if held := s.ledger.Held(); !s.terms.Ceph {
			q.fewestCredits = min(q.fewestCredits, held)
			s.config.Marks.PeerCredits.Observe(int64(held))
		}
		s.effects |= Busy
		*b = batch{}
	}
	for len(q.gathered) > 0 {
		last := len(q.gathered) - 1
		q.gathered[last], q.gathered = nil, q.gathered[:last] // the caller's memory
	}
}

func (s *Stream) postRecords(holdsChunk bool) {
	q, marks := &s.out, s.config.Marks
	records, free := len(q.chain), s.config.Credits.Free()
	// Ask for a completion if the batch holds shared resources. Otherwise they would
	// be freed only by this connection's next signalled send.
	if holdsChunk || 2*free < int64(s.config.CreditLimit) {
		q.signalLast()
	}
	s.post()
	marks.InFlight.Observe(s.config.Counters.InFlight.Add(int64(records)))
	marks.Credits.Observe(free)
	marks.SendSlots.Observe(int64(s.terms.ConcurrentSends - q.dataInFlight))
}

// stampRecords gives the newest requests and offers their history, for a timeout's report.
func (s *Stream) stampRecords(requests int) {
	q, now := &s.out, s.config.Clock.Now()
	var waited time.Duration
	if q.blockedIn != NoQueue {
		waited = now.Since(q.blockedAt)
		s.unblock(now)
	}
	for i := range requests {
		q.newest(i).waited = waited
	}
	for i := q.offers.len() - 1; i >= 0 && q.offers.at(i).postedAt == 0; i-- {
		q.offers.at(i).timing = timing{waited, now}
	}
}
