package stream

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// pull starts READs for the first unread record, which must be an offer. Only the
// reader calls it, so a peer cannot make the Stream hold more than a few chunks. It
// reports whether it stopped for lack of a chunk that growing the pool could supply.
func (s *Stream) pull() (growFirst bool) {
	q, pool := &s.in, s.config.Memory.Pull
	record := q.records.at(0)
	offer := &record.offer
	for s.state == Open && offer.Len > 0 && q.pulls.len() < s.terms.PullDepth {
		c := pool.Get()
		if c == nil {
			if growFirst = pool.MayGrow(); growFirst || q.pulls.len() > 0 {
				break
			}
			// Fall back to the offer record's own chunk, so that the stream always
			// makes progress.
			c = record.chunk
		}
		n := min(offer.Len, len(c.Mem))
		q.pulls.push(arrival{chunk: c, end: n})
		s.chain(&verbs.Request{Op: verbs.Read, Len: n, Region: c.Region, Off: c.Off, RemoteAddr: offer.Addr, RKey: offer.RKey},
			request{kind: pullRequest})
		offer.Addr, offer.Len = offer.Addr+uint64(n), offer.Len-n
	}
	s.post()
	return growFirst
}

// pulled handles the completion of the oldest READ in flight.
func (s *Stream) pulled() {
	if s.effects |= WakeReader; s.Placing() {
		s.in.placed = true
		return
	}
	a := s.in.pulls.at(s.in.pullsDone)
	s.in.pullsDone++
	s.config.Counters.PulledBytes.Add(uint64(a.end))
	if s.fromPullPool(a) {
		s.countEnqueued()
	}
	if s.closed {
		s.discard()
	}
}

func (s *Stream) fromPullPool(a *arrival) bool { return a.chunk.Pool == s.config.Memory.Pull }

// finishPull drops the oldest completed READ.
func (s *Stream) finishPull() {
	a := s.in.pulls.pop()
	s.in.pullsDone--
	if a.lent {
		a.loan.Release()
	} else if s.fromPullPool(&a) {
		s.config.Counters.Inqueue.Add(-1)
		a.chunk.Pool.Put(a.chunk)
	}
}

// abandonPulls frees the READs that will never complete. The stream ends where
// the first of them began.
func (s *Stream) abandonPulls() {
	q := &s.in
	for q.pulls.len() > q.pullsDone {
		a := q.pulls.at(q.pulls.len() - 1)
		q.records.at(0).offer.Len += a.end
		if s.fromPullPool(a) {
			a.chunk.Pool.Put(a.chunk)
		}
		q.pulls.tail--
	}
}

// place starts a READ of the first record, which is an offer, into the reader's own memory.
func (s *Stream) place(r *Reading) {
	if s.state != Open {
		return
	}
	offer := s.in.records.at(0).offer
	s.in.placing = min(offer.Len, r.Limit)
	s.chain(&verbs.Request{Op: verbs.Read, Len: s.in.placing, Region: r.Region, Off: r.Off, RemoteAddr: offer.Addr, RKey: offer.RKey},
		request{kind: pullRequest})
	s.post()
}

// Placing reports whether the device may be writing to a reader's memory. That
// reader must call Read until it is Done, whatever its deadline.
func (s *Stream) Placing() bool { return s.in.placing > 0 }

// endPlacing reports whether the READ into the reader's memory is over. If it
// succeeded, r.N is set to its length.
func (s *Stream) endPlacing(r *Reading) bool {
	q, counters := &s.in, s.config.Counters
	if !q.placed && s.state != Finished {
		return false
	}
	if q.placed {
		offer := &q.records.at(0).offer
		r.N, offer.Addr, offer.Len = q.placing, offer.Addr+uint64(q.placing), offer.Len-q.placing
		q.unreadBytes -= int64(r.N)
		counters.PulledBytes.Add(uint64(r.N))
		if counters.ReceivedBytes.Add(uint64(r.N)); offer.Len == 0 {
			s.finishRecord()
		}
	}
	if q.placing, q.placed = 0, false; s.closed {
		s.discard()
	}
	s.advance()
	return true
}
