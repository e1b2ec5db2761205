package router

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// stallAge is how long a wait must last to be a finding.
const stallAge = time.Second

// A usage sums up one source's flows.
type usage struct {
	*source
	buffers int // held now

	stuck, waiting  int           // flows that have held a buffer, or waited for one, for stallAge
	blocked, waited time.Duration // the longest move, with a buffer or without, and the longest wait

	// The flow of the longest move, and its stream. Nil if blocked is 0.
	oldest       *flow
	oldestStream *stream
}

// Diagnose returns the router's stalls that have lasted at least a second, most
// serious first, followed by those of its stacks. It does not block on stalled
// streams.
func (s *Server) Diagnose() []stack.Finding {
	var pool, atCap, notReading []stack.Finding
	clock := s.clock(time.Now())
	var largest usage
	var starved usage // flows that wait although their source is below its cap
	for _, src := range s.census() {
		u := usageOf(src, clock)
		if u.buffers > largest.buffers {
			largest = u
		}
		if limit := s.options.PeerBufferCredits; u.stuck >= limit || u.buffers >= limit && u.waiting > 0 {
			atCap = append(atCap, u.atCap())
			continue
		}
		if u.blocked >= stallAge {
			notReading = append(notReading, u.notReading())
		}
		starved.waiting, starved.waited = starved.waiting+u.waiting, max(starved.waited, u.waited)
	}
	if starved.waiting > 0 && largest.buffers > 0 {
		pool = append(pool, s.poolExhausted(starved, largest))
	}
	for _, findings := range [][]stack.Finding{atCap, notReading} {
		slices.SortStableFunc(findings, func(a, b stack.Finding) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
	}
	return slices.Concat(pool, atCap, notReading, s.diagnoseHandshakes(), findingsOf(s.options.Stack), findingsOf(s.options.NextStack))
}

func usageOf(src listed, clock int64) usage {
	u := usage{source: src.source}
	for _, st := range src.open {
		for _, f := range [...]*flow{&st.forward, &st.back} {
			held, waited := f.holdingSince.age(clock), f.waitingSince.age(clock)
			if held > 0 {
				u.buffers++
			}
			if blocked := max(held, f.reserveSince.age(clock)); blocked > u.blocked {
				u.blocked, u.oldest, u.oldestStream = blocked, f, st
			}
			if held >= stallAge {
				u.stuck++
			}
			if waited >= stallAge {
				u.waiting, u.waited = u.waiting+1, max(u.waited, waited)
			}
		}
	}
	return u
}

func (u usage) sourceAddr() string { return u.oldestStream.forward.from.RemoteAddr().String() }
func (u usage) readerAddr() string { return u.oldest.to.RemoteAddr().String() }

func (u usage) atCap() stack.Finding {
	return stack.Finding{
		Cause: stack.RouterBuffersExhausted, Peer: u.sourceAddr(), AgeSeconds: max(u.blocked, u.waited).Seconds(),
		Detail: fmt.Sprintf("Source %s holds all %d of its router buffers, and %d of its streams wait for one; the oldest has waited %.1f s for %s to read.",
			u.name, u.buffers, u.waiting, u.blocked.Seconds(), u.readerAddr()),
		Advice: fmt.Sprintf("Find out why %s is not reading. If it is only slow, raise ms_router_peer_buffer_credits.", u.readerAddr()),
	}
}

func (u usage) notReading() stack.Finding {
	return stack.Finding{
		Cause: stack.PeerNotReading, Peer: u.readerAddr(), AgeSeconds: u.blocked.Seconds(),
		Detail: fmt.Sprintf("Source %s holds %d of its %d router buffers. Its stream from %s has waited %.1f s for %s to read.",
			u.name, u.buffers, cap(u.credits.taken), u.sourceAddr(), u.blocked.Seconds(), u.readerAddr()),
		Advice: fmt.Sprintf("Find out why %s is not reading: it may be stopped, overloaded or cut off.", u.readerAddr()),
	}
}

func (s *Server) poolExhausted(starved, largest usage) stack.Finding {
	return stack.Finding{
		Cause: stack.RouterBuffersExhausted, Peer: largest.sourceAddr(), AgeSeconds: starved.waited.Seconds(),
		Detail: fmt.Sprintf("%d streams wait for the pool, in which %d of %d buffers are free and one host may hold %d; source %s holds the most, %d, and waits for %s to read.",
			starved.waiting, s.pool.free(), s.options.Buffers, cap(largest.host.credits.taken), largest.name, largest.buffers, largest.readerAddr()),
		Advice: "Find out why that peer is not reading. Give the router more buffers, or lower ms_router_peer_buffer_credits.",
	}
}

func (s *Server) diagnoseHandshakes() []stack.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handshakes.Len() == 0 {
		return nil
	}
	oldest := s.handshakes.Front().Value.(*handshake)
	age := time.Since(oldest.began)
	if age < stallAge {
		return nil
	}
	return []stack.Finding{{
		Cause: stack.HandshakesPending, Peer: oldest.socket.RemoteAddr().String(), AgeSeconds: age.Seconds(),
		Detail: fmt.Sprintf("%d sockets, of at most %d, have yet to name a destination; each is closed after %v.",
			s.handshakes.Len(), s.options.MaxHandshakes, s.options.HandshakeTimeout),
		Advice: "Find out what connects to the router's port without speaking, such as a port scanner or a health check.",
	}}
}
