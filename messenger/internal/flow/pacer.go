package flow

import (
	"time"

	"github.com/asyncmsgr/msgr/internal/queue"
)

const (
	// PacedFragment is the largest fragment of a paced Conn. Each costs a
	// write and an ack, so smaller ones take more than a fifth off the rate of bulk.
	PacedFragment = 768 << 10

	leastFlight = 2 * PacedFragment
	markEvery   = PacedFragment / 2
)

// A Pacer limits the bytes in flight to about what the path can carry. Priorities need
// that, because a message cannot overtake bytes that are already in a socket buffer, a
// router or the peer's kernel.
//
// It works like delay-based congestion control. It asks for an ack every markEvery bytes.
// The limit grows while acks take less than twice the shortest time seen, and shrinks when
// they take longer.
type Pacer struct {
	marks    queue.Ring[mark]
	flight   int // bytes covered by marks
	unmarked int
	limit    int
	rank     int // of the latest marked frame
	quickest time.Duration
}

// A mark is a frame that asked for an ack.
type mark struct {
	seq   uint64
	bytes int
	sent  time.Duration
	full  bool // it reached the limit
}

// NewPacer returns a Pacer with nothing in flight.
func NewPacer() *Pacer { return &Pacer{limit: leastFlight} }

// Allows reports whether a frame of this rank may leave. One that outranks the
// traffic in flight always may.
func (p *Pacer) Allows(rank int) bool { return p.flight < p.limit || rank > p.rank }

// Count adds a frame, and reports whether it must ask for an ack. If so, Mark follows.
func (p *Pacer) Count(cost int) bool {
	p.unmarked += cost
	return p.unmarked >= markEvery
}

// Mark records the frame that asks for an ack.
func (p *Pacer) Mark(seq uint64, rank int, now time.Duration) {
	p.flight += p.unmarked
	*p.marks.Push() = mark{seq, p.unmarked, now, p.flight >= p.limit}
	p.unmarked, p.rank = 0, rank
}

// Awaits reports whether an ack of seq covers a mark.
func (p *Pacer) Awaits(seq uint64) bool { return p.marks.Len() > 0 && p.marks.At(0).seq <= seq }

// Ack takes the peer's word that it has all frames up to seq.
func (p *Pacer) Ack(seq uint64, now time.Duration) {
	for p.Awaits(seq) {
		m := p.marks.Pop()
		p.flight -= m.bytes
		took := now - m.sent
		if p.quickest == 0 || took < p.quickest {
			p.quickest = max(took, 1)
		}
		if took > 2*p.quickest {
			p.limit = max(p.limit-m.bytes/4, leastFlight)
		} else if m.full {
			p.limit += m.bytes / 2
		}
	}
}

// Restart forgets the path, which a new socket need not share.
func (p *Pacer) Restart() { *p = Pacer{limit: leastFlight} }
