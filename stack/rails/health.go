package rails

import (
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	fullHealth     = 1000
	maxStrikes     = 8
	firstProbation = 500 * time.Millisecond // doubles with each strike, to 64 s
	forgiveAfter   = 30 * time.Second       // each such period without a fault removes one strike

	// This many stalls, each within stallMemory of the last, are a strike. On RDMA they are the only sign of loss.
	stallsPerStrike, stallMemory = 3, 5 * time.Second
)

// A health counts a rail's recent faults. After each, the rail is avoided for a
// probation, which starts again if the rail has to reconnect.
type health struct {
	strikes    int
	avoidUntil time.Duration
	down       bool

	stalls    int
	lastStall time.Duration
}

func (h *health) strikesAt(now time.Duration) int {
	if h.down || h.avoided(now) {
		return h.strikes
	}
	return max(0, h.strikes-int((now-h.avoidUntil)/forgiveAfter))
}

func (h *health) value(now time.Duration) int {
	return fullHealth - h.strikesAt(now)*fullHealth/maxStrikes
}

func (h *health) avoided(now time.Duration) bool { return now < h.avoidUntil }

func (h *health) beginProbation(now time.Duration) {
	if h.down = false; h.strikes > 0 {
		h.avoidUntil = now + firstProbation<<(h.strikes-1)
	}
}

// stalled records a stall, and reports whether it earns a strike.
func (h *health) stalled(now time.Duration) bool {
	if now-h.lastStall > stallMemory {
		h.stalls = 0
	}
	h.stalls, h.lastStall = (h.stalls+1)%stallsPerStrike, now
	return h.stalls == 0
}

func (r *rail) strike(now time.Duration, fault string) {
	r.health.strikes = min(r.health.strikesAt(now)+1, maxStrikes)
	r.health.beginProbation(now)
	r.fault = fault
	r.tally.failures++
	if r.since == 0 {
		r.since = now
	}
}

// A lossMeter measures the share of a TCP link's segments that are retransmitted.
type lossMeter struct {
	sent, lost uint32 // at the start of the sample
	share      float64
}

// sample updates share if enough segments have been sent, and reports whether it did.
func (m *lossMeter) sample(info *stack.TCPInfo) bool {
	const enough = 200 // segments
	if info == nil || info.SentSegments-m.sent < enough {
		return false
	}
	lost := info.RetransmittedSegments - info.NeedlessSegments
	m.share = max(0, float64(int32(lost-m.lost))) / float64(info.SentSegments-m.sent)
	m.sent, m.lost = info.SentSegments, lost
	return true
}
