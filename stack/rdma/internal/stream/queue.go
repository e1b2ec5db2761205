package stream

import (
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
)

// A Queue is where a send waits.
type Queue uint8

// The queues, in the order in which a send passes them.
const (
	NoQueue Queue = iota
	ForPeerCredit
	ForSendSlot
	ForCredit
	ForChunk
	ForCompletion // posted; not completed, or not pulled by the peer
)

// String returns the name that reports use.
func (q Queue) String() string {
	return [...]string{"", "peer_credits", "concurrent_sends", "credits", "send_buffers", "active"}[q]
}

// Block enters the writer, whose Waiter must be armed, in the queue that Write returned.
func (s *Stream) Block(cur *Cursor, queue Queue) {
	q, c := &s.out, s.config.Counters
	if queue != q.blockedIn {
		now := s.config.Clock.Now()
		if q.blockedIn == NoQueue {
			q.blockedAt = now
			c.BlockedWriters.Add(1)
		} else {
			s.waitTime().Add(now.Since(q.enteredAt))
		}
		q.blockedIn, q.enteredAt = queue, now
		if queue == ForChunk && cur.Taken > 0 {
			c.PartlyNoChunk.Inc()
		} else if queue == ForChunk {
			c.NoChunk.Inc()
		}
	}
	switch queue {
	case ForPeerCredit:
		s.leaveGates() // a slow reader must hold up no other connection
	case ForCredit:
		s.config.Credits.Join(&q.creditClaim)
	case ForChunk:
		s.config.Memory.Send.Gate.Join(&q.chunkClaim)
	}
}

func (s *Stream) leaveGates() {
	s.config.Credits.Leave(&s.out.creditClaim)
	s.config.Memory.Send.Gate.Leave(&s.out.chunkClaim)
}

func (s *Stream) unblock(now clock.Instant) {
	s.waitTime().Add(now.Since(s.out.enteredAt))
	s.config.Counters.BlockedWriters.Add(-1)
	s.out.blockedIn = NoQueue
}

// waitTime returns the counter of the queue that the writer is in.
func (s *Stream) waitTime() *perfcounters.Time {
	switch c := s.config.Counters; s.out.blockedIn {
	case ForPeerCredit:
		return &c.PeerCreditsWait
	case ForSendSlot:
		return &c.SendSlotsWait
	case ForCredit:
		return &c.CreditsWait
	default:
		return &c.SendChunksWait
	}
}
