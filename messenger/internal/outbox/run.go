package outbox

import (
	"encoding/binary"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A backlog of tiny messages would cost more to keep than to send, if each had
// a Message of its own. So those that follow each other are packed as records
// into one, a *run*. They still leave one by one, each with its own number.

const (
	largestRecord = 512
	largestRun    = 32 << 10

	// A record starts with the TID, the four fields of the application, and the three lengths.
	recordHeader = 8 + 4*2 + 3*2
)

var le = binary.LittleEndian

// Packs reports whether d is fit for a run, unless it gets a Ticket.
func (d *Draft) Packs() bool { return d.Size <= largestRecord && d.Header.Flags == 0 }

// Pack queues a copy of d, for which room was set aside.
func (o *Outbox) Pack(d *Draft, from *Store) {
	size, run := recordHeader+d.Size, o.undelivered.Last()
	if follows := run != nil && run.isRun && !run.begun && run.Lane == d.Lane && run.Rank == d.Rank; !follows {
		run = o.startRun(d, from, size)
	} else if run.Size+size > run.Body.Front.Len() {
		run = o.startRun(d, from, min(2*run.Size+size, largestRun))
	}
	h, body := &d.Header, &d.Body
	record := le.AppendUint64(run.Body.Front.Bytes()[:run.Size], h.TID)
	for _, field := range [...]uint16{
		h.Type, h.Priority, h.Version, h.CompatVersion, uint16(body.Front.Len()), uint16(body.Middle.Len()), uint16(d.Size),
	} {
		record = le.AppendUint16(record, field)
	}
	body.Data.AppendTo(append(append(record, body.Front.Bytes()...), body.Middle.Bytes()...))

	run.Size, run.count, run.payload = run.Size+size, run.count+1, run.payload+d.Size
	o.queued, o.count, o.bytes = o.queued+1, o.count+1, o.bytes+d.Size
	o.unnumbered += d.Size
}

func (o *Outbox) startRun(d *Draft, from *Store, capacity int) *Message {
	run := from.newMessage(&Draft{Lane: d.Lane, Rank: d.Rank}, o.clock.Now())
	run.isRun, run.Body.Front = true, from.Memory.Alloc(capacity)
	run.held = append(run.held, run.Body.Front)
	o.Push(run)
	return run
}

// recordSize returns the size of the message in the record at offset.
func (m *Message) recordSize(offset int) int {
	return int(le.Uint16(m.Body.Front.Bytes()[offset+recordHeader-2:]))
}

// Record reads the record at offset into h and body, and returns the offset of the next.
func (m *Message) Record(offset int, h *msgr2.Header, body *msgr2.Body) (next int) {
	r := m.Body.Front.Bytes()[offset:]
	h.TID, h.Type, h.Priority, h.Version, h.CompatVersion = le.Uint64(r), le.Uint16(r[8:]), le.Uint16(r[10:]), le.Uint16(r[12:]), le.Uint16(r[14:])
	front, middle, size := int(le.Uint16(r[16:])), int(le.Uint16(r[18:])), m.recordSize(offset)
	r = r[recordHeader:][:size]
	*body = msgr2.Body{
		Front: stack.Borrow(r[:front]), Middle: stack.Borrow(r[front:][:middle]), Data: append(body.Data[:0], stack.Borrow(r[front+middle:])),
	}
	return offset + recordHeader + size
}

// cutRun numbers as many records as credit and room allow, and at least one.
func (o *Outbox) cutRun(m *Message, room int) Frame {
	l, f := &o.lanes[m.Lane], Frame{Message: m, Offset: m.cut}
	for m.cut < m.Size && room > 0 && f.Flags == 0 {
		size := m.recordSize(m.cut)
		if size+flow.Overhead > l.credit.Left() {
			break
		}
		f.Flags, f.Records = o.number(&m.Draft, size), f.Records+1
		o.finish(&m.Draft)
		m.cut, o.unnumbered, room = m.cut+recordHeader+size, o.unnumbered-size, room-size-flow.Overhead
	}
	f.Seq, f.Len, m.begun, m.numberedCount = o.numbered, m.cut-f.Offset, true, m.numberedCount+f.Records
	return f
}
