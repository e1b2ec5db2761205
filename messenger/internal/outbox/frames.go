package outbox

import (
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// A Frame is a numbered part of a Message: all of it, a fragment, or some records of a run.
type Frame struct {
	Message     *Message
	Seq         uint64 // of the last record
	Offset, Len int
	Records     int
	Flags       msgr2.Flags // of the last record
}

// Last reports whether f ends its Message.
func (f *Frame) Last() bool { return f.Offset+f.Len == f.Message.Size }

// Idle reports whether no frame is left to cut or to repeat.
func (o *Outbox) Idle() bool {
	return o.toRepeat == 0 && o.lanes[flow.Requests].waiting.Empty() && o.lanes[flow.Replies].waiting.Empty()
}

// HasRequests reports whether a request is not wholly numbered.
func (o *Outbox) HasRequests() bool { return o.lanes[flow.Requests].waiting.First() != nil }

// Ready reports whether Cut has a frame.
func (o *Outbox) Ready() bool {
	m, _ := o.next()
	return m != nil || o.toRepeat > 0
}

// NeedsCredit reports whether a message waits for the peer's window.
func (o *Outbox) NeedsCredit() bool {
	for i := range o.lanes {
		if l := &o.lanes[i]; l.waiting.First() != nil {
			if m, _ := l.next(o.fragment); m == nil {
				return true
			}
		}
	}
	return false
}

// Clear reports whether d could leave now, in one frame and without overtaking anything.
func (o *Outbox) Clear(d *Draft) bool {
	return o.Idle() && d.Size <= o.fragment && d.Cost() <= o.lanes[d.Lane].credit.Left() && (o.pacer == nil || o.pacer.Allows(d.Rank))
}

// Pass numbers d without queueing it, for the caller to frame. d must be Small, and Clear
// must hold. A lossless Outbox keeps a copy for replay. With a lossy one, the caller must
// return d's room to the Gate.
func (o *Outbox) Pass(d *Draft) {
	flags := o.number(d, d.Size)
	o.finish(d)
	switch {
	case !o.lossless:
		o.queued++
	case d.Packs():
		o.keepRecord(d, flags)
	default:
		kept := o.store.Keep(d, o.clock.Now())
		kept.Ticket, kept.begun, kept.cut = nil, true, d.Size
		o.track(kept)
		*o.kept.Push() = Frame{Message: kept, Seq: o.numbered, Len: d.Size, Flags: flags}
	}
	d.Header.Seq, d.Header.Flags = o.numbered, d.Header.Flags|flags
}

// Whole reports whether a message of this size may leave in one frame. It needs no lock.
func (o *Outbox) Whole(size int) bool { return size <= o.fragment }

// Cut appends the frames to write next, up to about one full frame's worth.
// Their Messages stay whole until EndReading, whatever becomes of the Outbox.
func (o *Outbox) Cut(frames []Frame) []Frame {
	const leeway = 64 << 10 // so that one full frame ends the batch
	for room := min(o.fragment, msgr2.MaxFragment) - leeway; room > 0; {
		if o.toRepeat > 0 {
			frames = append(frames, *o.kept.At(o.kept.Len() - o.toRepeat))
			o.toRepeat--
		} else if m, n := o.next(); m != nil {
			frames = append(frames, o.cut(m, n, room))
		} else {
			break
		}
		f := &frames[len(frames)-1]
		room -= f.Len + max(f.Records, 1)*flow.Overhead
	}
	if len(frames) > 0 {
		o.readers++
	}
	return frames
}

// EndReading follows each Cut that gave frames.
func (o *Outbox) EndReading() { o.readers-- }

// next returns the Message whose turn it is, and how many of its bytes may leave.
// The lanes keep the order of queueing, but one that lacks credit is passed.
func (o *Outbox) next() (best *Message, size int) {
	for i := range o.lanes {
		m, n := o.lanes[i].next(o.fragment)
		if m == nil || o.pacer != nil && !o.pacer.Allows(m.Rank) {
			continue
		}
		if best == nil || m.Rank > best.Rank || m.Rank == best.Rank && m.id < best.id {
			best, size = m, n
		}
	}
	return best, size
}

func (l *lane) next(fragment int) (*Message, int) {
	m, credit := l.waiting.First(), l.credit.Left()
	if m == nil {
		return nil, 0
	}
	most := min(fragment, credit-flow.Overhead)
	if m.isRun && m.recordSize(m.cut) > most {
		return nil, 0
	} else if m.isRun {
		return m, 0
	}
	if !m.begun && m.Size > most && len(l.begun) == flow.MostUnfinished {
		m = l.begun[len(l.begun)-1]
	}
	if rest := m.Size - m.cut; rest <= most {
		return m, rest
	}
	if credit < flow.LeastCredit || l.cutsPages && most < 2*flow.Page {
		return nil, 0
	}
	if data := m.cut + most - m.Body.Front.Len() - m.Body.Middle.Len(); data >= flow.Page && most >= 2*flow.Page {
		most -= data % flow.Page
	}
	return m, most
}

func (o *Outbox) cut(m *Message, n, room int) (f Frame) {
	if m.isRun {
		f = o.cutRun(m, room)
	} else {
		f = o.cutBytes(m, n)
	}
	if f.Last() {
		if o.lanes[m.Lane].waiting.Remove(&m.turn); m.Lane == flow.Requests {
			o.requests--
		}
	}
	*o.kept.Push() = f
	return f
}

func (o *Outbox) cutBytes(m *Message, n int) Frame {
	l, f := &o.lanes[m.Lane], Frame{Message: m, Offset: m.cut, Len: n, Flags: o.number(&m.Draft, n)}
	if f.Seq = o.numbered; m.begun {
		f.Flags |= msgr2.Continues
	}
	l.cutsPages = !f.Last() && n >= 2*flow.Page
	switch last := f.Last(); {
	case last && m.begun:
		l.begun[len(l.begun)-1] = nil
		l.begun = l.begun[:len(l.begun)-1]
	case !last && !m.begun:
		l.begun = append(l.begun, m)
	}
	if m.begun, m.cut, o.unnumbered = true, m.cut+n, o.unnumbered-n; f.Last() {
		m.numberedCount = 1
		o.finish(&m.Draft)
	}
	return f
}

// number gives the next number to a frame with n bytes of d.
func (o *Outbox) number(d *Draft, n int) msgr2.Flags {
	o.numbered++
	o.lanes[d.Lane].credit.Spend(n + flow.Overhead)
	if o.pacer == nil || !o.pacer.Count(n+flow.Overhead) {
		return 0
	}
	o.pacer.Mark(o.numbered, d.Rank, o.clock.Now())
	return msgr2.WantsAck
}

// finish follows the numbering of d's last frame.
func (o *Outbox) finish(d *Draft) {
	if o.unconfirmed++; d.Lane == flow.Requests {
		o.lastRequest = o.numbered
	}
	if t := d.Ticket; t != nil {
		if t.Seq = o.numbered; t.message != nil {
			t.Sent = o.clock.Now()
		}
		t.Void()
	}
}
