package stream

import "github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"

// pull starts READs for the first record, which is an offer. The reader drives
// it, so that a peer cannot make a Stream hold more than a few chunks. It
// reports whether it stopped for a chunk that the pool could grow.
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
			// The record's own chunk is always there, so the stream never stops.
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
	a := s.in.pulls.at(s.in.pullsDone)
	s.in.pullsDone++
	s.config.Counters.PulledBytes.Add(uint64(a.end))
	if s.fromPullPool(a) {
		s.countEnqueued()
	}
	if s.closed {
		s.discard()
	}
	s.effects |= WakeReader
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
