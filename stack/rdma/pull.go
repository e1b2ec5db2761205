package rdma

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// pullLocked starts READs for the first record, which is an offer. The reader
// drives it, so that a peer cannot make a socket hold more than a few chunks.
func (s *socket) pullLocked() {
	record := s.records.at(0)
	offer := &record.offer
	for s.state == open && offer.Len > 0 && s.pulls.len() < s.pullDepth {
		c := s.device.pullPool.get()
		if c == nil {
			if s.pulls.len() > 0 {
				break
			}
			// The record's own chunk is always there, so the stream never stops.
			c = record.chunk
		}
		n := min(offer.Len, len(c.mem))
		s.pulls.push(arrival{chunk: c, end: n})
		s.chainLocked(verbs.Request{Op: verbs.Read, Len: n, Region: c.region, Off: c.off, RemoteAddr: offer.Addr, RKey: offer.RKey},
			request{kind: pullRequest})
		offer.Addr, offer.Len = offer.Addr+uint64(n), offer.Len-n
	}
	if len(s.chain) > 0 {
		s.postLocked()
	}
}

// pulledLocked handles the completion of the oldest READ in flight.
func (s *socket) pulledLocked() {
	a := s.pulls.at(s.pullsDone)
	s.pullsDone++
	s.counters.pulledBytes.Add(uint64(a.end))
	if s.fromPullPool(a) {
		s.counters.enqueued()
	}
	if s.closed {
		s.discardLocked()
	}
	s.reader.notify()
}

func (s *socket) fromPullPool(a *arrival) bool { return a.chunk.pool != s.pool }

// finishPullLocked drops the oldest completed READ.
func (s *socket) finishPullLocked() {
	a := s.pulls.pop()
	s.pullsDone--
	if a.lent() {
		a.loan.Release()
	} else if s.fromPullPool(&a) {
		s.counters.inqueue.Add(-1)
		a.chunk.pool.put(a.chunk)
	}
}

// abandonPullsLocked frees the READs that will never complete. The stream ends
// where the first of them began.
func (s *socket) abandonPullsLocked() {
	for s.pulls.len() > s.pullsDone {
		a := s.pulls.at(s.pulls.len() - 1)
		s.records.at(0).offer.Len += a.end
		if s.fromPullPool(a) {
			a.chunk.pool.put(a.chunk)
		}
		s.pulls.tail--
	}
}
