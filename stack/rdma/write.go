package rdma

import (
	"net"
	"os"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// stageSize is how much ordinary memory is staged for one offer, so that the
// peer pulls one part of a large piece while the next is being copied.
const stageSize = 256 << 10

// A cursor is how far a write has come.
type cursor struct {
	rest   stack.Buffers
	off    int  // in rest[0]
	staged bool // some of rest[0] was
	taken  int64
}

// more skips empty pieces, and reports whether any bytes are left.
func (c *cursor) more() bool {
	for len(c.rest) > 0 && c.rest[0].Len() == 0 {
		c.rest = c.rest[1:]
	}
	return len(c.rest) > 0
}

// advance takes n bytes of the first piece, and reports whether that ended it.
func (c *cursor) advance(n int) bool {
	c.taken += int64(n)
	if c.off += n; c.off < c.rest[0].Len() {
		return false
	}
	c.rest, c.off, c.staged = c.rest[1:], 0, false
	return true
}

func (s *socket) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.single[0] = stack.Borrow(p)
	n, err := s.write(s.single[:], true)
	s.single[0] = stack.Buffer{}
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	return s.write(src, true)
}

func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if !s.writeMu.TryLock() {
		return 0, nil
	}
	defer s.writeMu.Unlock()
	return s.write(src, false)
}

func (s *socket) write(src stack.Buffers, wait bool) (int64, error) {
	cur := cursor{rest: src}
	polled := false
	s.mu.Lock()
	err := s.writeErrorLocked()
	for err == nil {
		queue := s.sendSomeLocked(&cur)
		if queue == "" && s.state == open {
			break
		}
		if err = s.writeErrorLocked(); err != nil {
			break
		}
		if wait {
			s.blockLocked(queue, cur.taken > 0)
		} else {
			if polled {
				break
			}
			// What is lacking may lie in the completion queue.
			s.mu.Unlock()
			s.device.dispatcher.pollIfVacant()
			s.mu.Lock()
			polled = true
		}
		err = s.writeErrorLocked()
	}
	if s.blockedIn != "" {
		s.unblockLocked(s.stack.now())
	}
	s.stack.credits.leave(&s.creditClaim)
	s.device.sendChunks.leave(&s.chunkClaim)
	s.mu.Unlock()
	return cur.taken, err
}

func (s *socket) writeErrorLocked() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case s.fault != nil:
		return s.fault
	case s.writeDeadline.passed:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// blockLocked waits in an internal queue, until something changes.
func (s *socket) blockLocked(queue Queue, partial bool) {
	if queue != s.blockedIn {
		now := s.stack.now()
		if s.blockedIn == "" {
			s.blockedAt = now
			s.counters.blockedWriters.Add(1)
		} else {
			s.counters.waitTime(s.blockedIn).Add(now.since(s.enteredAt))
		}
		s.blockedIn, s.enteredAt = queue, now
		if queue == QueueSendBuffers && partial {
			s.counters.partlyNoChunk.Inc()
		} else if queue == QueueSendBuffers {
			s.counters.noChunk.Inc()
		}
	}
	s.writer.arm()
	switch queue {
	case QueueCredits:
		s.stack.credits.join(&s.creditClaim)
	case QueueSendBuffers:
		s.device.sendChunks.join(&s.chunkClaim)
	}
	s.waitLocked(&s.writer)
}

func (s *socket) unblockLocked(now instant) {
	s.counters.waitTime(s.blockedIn).Add(now.since(s.enteredAt))
	s.counters.blockedWriters.Add(-1)
	s.blockedIn = ""
}

// sendSomeLocked posts as much as there is room for. It returns the queue that
// the rest must wait in, or "" if there is no rest or the socket has failed.
func (s *socket) sendSomeLocked(cur *cursor) (queue Queue) {
	for queue == "" && s.state == open && cur.more() {
		switch {
		case !s.ceph && s.ledger.Held() == 0:
			queue = QueuePeerCredits
		case s.dataInFlight == s.concurrentSends:
			queue = QueueConcurrentSends
		case !s.stack.credits.take(&s.creditClaim):
			queue = QueueCredits
		case !s.addRecordLocked(cur):
			queue = QueueSendBuffers
		case len(s.chain) >= longestChain:
			s.postDataLocked()
		}
	}
	s.postDataLocked()
	return queue
}

// addRecordLocked adds the next record to the chain. It reports false if that
// needs a send chunk and there is none.
func (s *socket) addRecordLocked(cur *cursor) bool {
	if piece := cur.rest[0]; piece.Len() > s.inlineThreshold {
		if !s.roomForLocked(wire.OfferSize) {
			return false
		}
		if s.offerLocked(cur) || s.stageLocked(cur) {
			return true
		}
	}
	return s.gatherLocked(cur)
}

// roomForLocked reports whether a record of n bytes can be built.
func (s *socket) roomForLocked(n int) bool {
	chunks := &s.device.sendChunks
	if n <= s.maxInline || chunks.take(&s.chunkClaim) {
		return true
	}
	chunks.release(s.device.sendPool.tryGrow())
	return chunks.take(&s.chunkClaim)
}

// gatherLocked sends bytes in a chunk: the first piece, and the small ones after it.
func (s *socket) gatherLocked(cur *cursor) bool {
	n := cur.rest[0].Len() - cur.off
	for _, piece := range cur.rest[1:] {
		if n >= s.chunkSize || piece.Len() > s.inlineThreshold {
			break
		}
		n += piece.Len()
	}
	n = min(n, s.chunkSize)
	if !s.roomForLocked(n) {
		return false
	}
	first := len(s.gathered)
	for left := n; left > 0 && cur.more(); {
		piece, staged := cur.rest[0].Bytes(), cur.staged
		part := piece[cur.off:min(len(piece), cur.off+left)]
		s.gathered = append(s.gathered, part)
		left -= len(part)
		switch {
		case !cur.advance(len(part)):
		case staged:
			s.counters.stagedPieces.Inc()
		case len(piece) > s.inlineThreshold:
			s.counters.unstagedPieces.Inc()
			s.chainPieces++
		default:
			s.chainPieces++
		}
	}
	s.chainBytes += n
	s.chainRecordLocked(wire.KindData, s.gathered[first:], n)
	return true
}

// offerLocked offers the next part of the first piece, if that is exported memory.
func (s *socket) offerLocked(cur *cursor) bool {
	piece := cur.rest[0]
	part := piece.Slice(cur.off, min(piece.Len(), cur.off+wire.MaxOffer))
	offer, ok := s.arena.locate(part)
	if !ok {
		return false
	}
	s.chainOfferLocked(offer, part.Retain())
	if cur.advance(offer.Len) {
		s.counters.directPieces.Inc()
	}
	return true
}

// stageLocked copies the next part of the first piece into exported memory and
// offers that, if there is room. It drops the lock while it copies.
func (s *socket) stageLocked(cur *cursor) bool {
	part := cur.rest[0].Bytes()[cur.off:]
	if len(part) >= 2*stageSize {
		part = part[:stageSize]
	}
	staged, registered, err := s.exportLocked(len(part))
	if err != nil {
		if err != errNoRoom { //nolint:errorlint // never wrapped
			s.counters.failedStagings.Inc()
		}
		return false
	}
	s.counters.registeredOnSend.Add(uint64(registered))

	s.postDataLocked()
	s.mu.Unlock()
	// Go copies a long run with instructions that are three times slower.
	for off := 0; off < len(part); off += pullSize {
		copy(staged.Bytes()[off:], part[off:min(len(part), off+pullSize)])
	}
	s.mu.Lock()
	if s.state != open {
		staged.Release()
		return true
	}
	s.counters.stagedBytes.Add(uint64(len(part)))
	offer, _ := s.arena.locate(staged)
	s.chainOfferLocked(offer, staged)
	if cur.staged = true; cur.advance(len(part)) {
		s.counters.stagedPieces.Inc()
	}
	return true
}

// chainOfferLocked keeps memory until the peer returns the record's credit.
func (s *socket) chainOfferLocked(offer wire.Offer, memory stack.Buffer) {
	s.offers.push(pendingOffer{record: s.recordsSent, memory: memory})
	s.counters.offeredBytes.Add(uint64(offer.Len))
	payload := s.offerScratch[len(s.chain)][:]
	offer.Put(payload)
	s.gathered = append(s.gathered, payload)
	s.chainRecordLocked(wire.KindOffer, s.gathered[len(s.gathered)-1:], wire.OfferSize)
}

// chainRecordLocked spends the credits and the chunk that a record has claimed.
func (s *socket) chainRecordLocked(kind wire.Kind, parts [][]byte, n int) {
	req := verbs.Request{Op: verbs.Send, Len: n, Inline: parts}
	if !s.ceph {
		req.Op, req.Imm = verbs.SendImm, wire.Header(kind, s.ledger.SendData())
	}
	sent := request{kind: dataRequest}
	if n > s.maxInline {
		s.chunkClaim.held = false
		sent.chunk = s.device.sendPool.get()
		mem := sent.chunk.mem[:0]
		for _, part := range parts {
			mem = append(mem, part...)
		}
		req.Region, req.Off, req.Inline = sent.chunk.region, sent.chunk.off, nil
		s.chainHoldsChunk = true
	}
	s.creditClaim.held = false
	s.recordsSent++
	s.dataInFlight++
	s.chainLocked(req, sent)
}
