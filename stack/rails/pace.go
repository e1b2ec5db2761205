package rails

import (
	"math"
	"time"

	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

const (
	rangeTime  = 2 * time.Millisecond   // how long one range should take to send
	queueTime  = 20 * time.Millisecond  // how much sending time a link may queue, besides two round trips
	memory     = 100 * time.Millisecond // the sending time over which a rate is averaged
	staleAfter = time.Second

	leastInFlight = 128 << 10

	// An unmeasured link's rate defaults to about 1 Gbit/s.
	guessBytes, guessTime = 16 << 10, 125 * time.Microsecond
)

// A pace learns a link's rate: the bytes acknowledged, over the time for which
// some were in flight. All links queue the same amount of sending time, so that
// ranges arrive nearly in order and the slowest link holds up no other.
type pace struct {
	inFlight int

	bytes     int
	busy      time.Duration
	lastAck   time.Duration
	roundTrip time.Duration // the shortest
}

// in returns how many bytes the link delivers in d.
func (p *pace) in(d time.Duration) int {
	return int(min(float64(p.bytes+guessBytes)*float64(d)/float64(p.busy+guessTime), maxWindow))
}

// untried reports whether far more is in flight than the rate was measured on.
// A shaper's initial burst would otherwise make a slow link look fast.
func (p *pace) untried() bool { return p.inFlight >= leastInFlight+2*p.bytes }

// arrival returns the seconds until the next range of left bytes would have been delivered.
func (p *pace) arrival(left int) float64 {
	if p.untried() {
		return math.Inf(1)
	}
	return float64(p.inFlight+p.cut(left)) * (p.busy + guessTime).Seconds() / float64(p.bytes+guessBytes)
}

func (p *pace) hasRoom() bool {
	return !p.untried() && p.inFlight < max(leastInFlight, p.in(queueTime+2*p.roundTrip))
}

// cut returns the size of the next range, with left bytes still to write.
// A tiny remainder, such as a checksum, is included rather than sent alone.
func (p *pace) cut(left int) int {
	size := min(max(min(p.in(rangeTime), p.bytes), bulk), wire.MaxRange-tiny)
	if left <= size+tiny {
		return left
	}
	return size
}

func (p *pace) delivered(bytes int, firstSent, now time.Duration) {
	if took := now - firstSent; p.roundTrip == 0 || took < p.roundTrip {
		p.roundTrip = took
	}
	p.bytes, p.busy, p.lastAck = p.bytes+bytes, p.busy+now-max(firstSent, p.lastAck), now
	if p.busy > max(memory, 8*p.roundTrip) {
		p.bytes, p.busy = p.bytes/2, p.busy/2
	}
}

// forgetIfStale resets an unused link's rate. Otherwise a link that was once slow would never be tried again.
func (p *pace) forgetIfStale(now time.Duration) {
	if p.inFlight < bulk && now-p.lastAck > staleAfter {
		*p = pace{inFlight: p.inFlight, lastAck: now}
	}
}
