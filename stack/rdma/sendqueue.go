package rdma

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// longestChain is the most requests in one post.
const longestChain = maxPulls

type requestKind uint8

const (
	dataRequest requestKind = iota // a data or offer record
	controlRequest
	pullRequest
	finRequest
)

// A request is an entry of the send queue that is not known to be complete.
type request struct {
	kind      requestKind
	signalled bool
	chunk     *chunk // of the send pool, or nil
	timing
}

// A timing is the history of one send.
type timing struct {
	waited   time.Duration // in the internal queues
	postedAt instant
}

// A pendingOffer is memory that the peer has yet to pull.
type pendingOffer struct {
	record uint64 // its place among the data and offer records
	memory stack.Buffer
	timing
}

// sending is the half of a socket's state that writes use.
type sending struct {
	inFlight        ring[request]
	dataInFlight    int
	controlInFlight int
	unsignalled     int // the newest of inFlight, whose completion nothing will report
	finSent         bool
	lastCompletion  instant

	offers                   ring[pendingOffer]
	recordsSent, recordsDone uint64 // a record is done when its credit is back
	lastPulled               instant
	fewestCredits            int

	creditClaim, chunkClaim claim
	blockedIn               Queue   // where the writer waits, or ""
	blockedAt, enteredAt    instant // since when, in any queue and in that one

	// The chain that is being built. It is posted before the lock is released.
	chain                   []verbs.Request
	gathered                [][]byte
	chainPieces, chainBytes int
	chainHoldsChunk         bool
	offerScratch            [longestChain][wire.OfferSize]byte

	single [1]stack.Buffer // for Write; guarded by writeMu
}

func (s *socket) chainLocked(req verbs.Request, r request) {
	s.unsignalled++
	req.ID = s.id | workID(s.inFlight.tail)&sequenceMask
	s.chain = append(s.chain, req)
	s.inFlight.push(r)
	if r.kind != dataRequest || s.unsignalled >= s.signalEvery {
		s.signalLastLocked()
	}
}

func (s *socket) signalLastLocked() {
	s.chain[len(s.chain)-1].Signalled = true
	s.inFlight.at(s.inFlight.len() - 1).signalled = true
	s.unsignalled = 0
}

// postLocked posts the chain, and returns the time. The clock is read after
// the post, while the peer is already at work.
func (s *socket) postLocked() instant {
	if err := s.qp.PostSend(s.chain); err != nil {
		s.counters.failedPosts.Inc()
		s.failLocked(fmt.Errorf("rdma: post a send to %s: %w", s.peer, err))
	}
	now := s.stack.now()
	for i := range s.chain {
		s.inFlight.at(s.inFlight.len() - 1 - i).postedAt = now
	}
	s.chain = s.chain[:0]
	return now
}

// postDataLocked posts a chain of data and offer records, if there is one.
func (s *socket) postDataLocked() {
	records := len(s.chain)
	if records == 0 {
		return
	}
	// What other connections may need must not wait for this one's next send.
	free := s.stack.credits.free.Load()
	if s.chainHoldsChunk || 2*free < int64(s.stack.options.Credits) {
		s.signalLastLocked()
	}
	now := s.postLocked()

	var waited time.Duration
	if s.blockedIn != "" {
		waited = now.since(s.blockedAt)
		s.unblockLocked(now)
		for i := range records {
			s.inFlight.at(s.inFlight.len() - 1 - i).waited = waited
		}
	}
	for i := s.offers.len() - 1; i >= 0 && s.offers.at(i).postedAt == 0; i-- {
		s.offers.at(i).timing = timing{waited, now}
	}
	s.device.dispatcher.noteBusy(s, now)

	c := s.counters
	c.sentChunks.Add(uint64(records))
	c.chunkedBytes.Add(uint64(s.chainBytes))
	c.inlinePieces.Add(uint64(s.chainPieces))
	c.inFlightPeak.Observe(c.inFlight.Add(int64(records)))
	c.fewestCredits.Observe(free)
	c.fewestSendSlots.Observe(int64(s.concurrentSends - s.dataInFlight))
	if held := s.ledger.Held(); !s.ceph {
		s.fewestCredits = min(s.fewestCredits, held)
		c.fewestPeerCredits.Observe(int64(held))
	}
	clear(s.gathered)
	s.gathered, s.chainPieces, s.chainBytes, s.chainHoldsChunk = s.gathered[:0], 0, 0, false
}

func (s *socket) sendControlLocked() {
	if s.controlInFlight == controlSends || s.finSent || s.state == failed {
		return
	}
	s.controlInFlight++
	s.chainLocked(verbs.Request{Op: verbs.SendImm, Imm: wire.Header(wire.KindControl, s.ledger.SendControl())},
		request{kind: controlRequest})
	s.postLocked()
	s.counters.controlRecords.Inc()
}

// sendFinLocked ends the stream, once the peer has pulled all that was offered.
func (s *socket) sendFinLocked() {
	if s.finSent || s.offers.len() > 0 {
		return
	}
	s.finSent = true
	s.chainLocked(verbs.Request{Op: verbs.Send}, request{kind: finRequest})
	s.postLocked()
}

// sentLocked handles a completion of the send queue, which also stands for the
// requests before it that were not signalled.
func (s *socket) sentLocked(c *verbs.Completion, now instant) {
	s.counters.sendCompletions.Inc()
	if c.Status != verbs.Success {
		s.counters.countSendError(c.Status)
		s.failedLocked("a send or read failed", c.Status)
		return
	}
	n := int((c.ID-workID(s.inFlight.head))&sequenceMask) + 1
	if n > s.inFlight.len() {
		s.failLocked(fmt.Errorf("rdma: %s completed a send to %s that was not posted", s.path.Device, s.peer))
		return
	}
	s.lastCompletion = now
	s.retireLocked(n, true)
	if s.blockedIn == QueueConcurrentSends {
		s.writer.notify()
	}
}

// retireLocked frees what the n oldest requests hold.
func (s *socket) retireLocked(n int, succeeded bool) {
	records, chunks := 0, 0
	for range n {
		r := s.inFlight.pop()
		switch {
		case r.kind == dataRequest:
			records++
		case r.kind == controlRequest:
			s.controlInFlight--
		case r.kind == pullRequest && succeeded:
			s.pulledLocked()
		case r.kind == finRequest && succeeded:
			s.failLocked(errEnded)
		}
		if r.chunk != nil {
			s.device.sendPool.put(r.chunk)
			chunks++
		}
	}
	if records > 0 {
		s.dataInFlight -= records
		s.counters.inFlight.Add(int64(-records))
		s.stack.credits.release(records)
	}
	if chunks > 0 {
		s.device.sendChunks.release(chunks)
	}
}

// creditedLocked handles n returned credits. They come back in the order of
// their records, so the credit of an offer says that it has been pulled.
func (s *socket) creditedLocked(n int, now instant) {
	s.recordsDone += uint64(n)
	for s.offers.len() > 0 && s.offers.at(0).record < s.recordsDone {
		memory := s.offers.pop().memory
		s.counters.offeredBytesDone.Add(uint64(memory.Len()))
		memory.Release()
		s.lastPulled = now
	}
	if s.blockedIn == QueuePeerCredits {
		s.writer.notify()
	}
}
