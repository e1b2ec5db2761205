package outbox

import (
	"encoding/binary"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// With a Message each, a backlog of tiny messages would cost more to keep than to send. So
// consecutive ones are packed as records into a single Message, a "run", both while they
// wait and while they are kept for replay. Each still leaves as a frame with its own
// number.

const (
	largestRecord = 512
	smallestRun   = 256
	largestRun    = 32 << 10

	// A record starts with the TID, the four fields of the application, and the three lengths.
	recordHeader = 8 + 4*2 + 3*2
)

var le = binary.LittleEndian

// Packs reports whether d is fit for a run. A Call must not wait in one, or it could not be taken back.
func (d *Draft) Packs() bool { return d.Size <= largestRecord && d.Header.Flags == 0 }

// Pack queues a copy of d, for which room was set aside.
func (o *Outbox) Pack(d *Draft) {
	run := o.undelivered.Last()
	if run = o.runFor(d, run, run != nil && !run.begun); !run.turn.Listed() {
		o.enqueue(run)
	}
	o.addRecord(run, d)
	o.unnumbered += d.Size
}

// keepRecord keeps a copy of d, which has just been numbered, for replay.
// A writer that repeats earlier records of the run reads none of what this changes.
func (o *Outbox) keepRecord(d *Draft, flags msgr2.Flags) {
	run := o.undelivered.Last()
	// Once a record is retired, the run's age would be that of none of them.
	run = o.runFor(d, run, run != nil && !run.retiring)
	*o.kept.Push() = Frame{Message: run, Seq: o.numbered, Offset: run.Size, Len: recordHeader + d.Size, Records: 1, Flags: flags}
	o.addRecord(run, d)
	run.begun, run.cut = true, run.Size
}

// runFor returns a run with room for d: last, if that is one and is open, or else a new one.
func (o *Outbox) runFor(d *Draft, last *Message, open bool) *Message {
	capacity := recordHeader + d.Size
	if last != nil && last.isRun && last.Lane == d.Lane && last.Rank == d.Rank {
		if open && last.Size+capacity <= last.Body.Front.Len() {
			return last
		}
		capacity = min(2*last.Size+capacity, largestRun)
	}
	run := o.store.newMessage(o.clock.Now())
	run.Lane, run.Rank, run.isRun = d.Lane, d.Rank, true
	run.Body.Front = o.store.Memory.Alloc(max(capacity, smallestRun))
	run.held = append(run.held, run.Body.Front)
	o.track(run)
	return run
}

func (o *Outbox) addRecord(run *Message, d *Draft) {
	h, body := &d.Header, &d.Body
	r := run.Body.Front.Bytes()[run.Size:][:recordHeader+d.Size]
	le.PutUint64(r, h.TID)
	le.PutUint64(r[8:], uint64(h.Type)|uint64(h.Priority)<<16|uint64(h.Version)<<32|uint64(h.CompatVersion)<<48)
	le.PutUint32(r[16:], uint32(body.Front.Len())|uint32(body.Middle.Len())<<16)
	le.PutUint16(r[20:], uint16(d.Size))
	body.Data.AppendTo(append(append(r[:recordHeader], body.Front.Bytes()...), body.Middle.Bytes()...))

	run.Size, run.count, run.payload = run.Size+len(r), run.count+1, run.payload+d.Size
	o.queued, o.count, o.bytes = o.queued+1, o.count+1, o.bytes+d.Size
}

// retireRecords gives back the room of the records in f.
func (o *Outbox) retireRecords(f *Frame) {
	run, payload := f.Message, f.Len-f.Records*recordHeader
	o.lanes[run.Lane].gate.Leave(payload + f.Records*flow.Overhead)
	run.id, run.retiring = run.id+uint64(f.Records), true
	run.count, run.numberedCount, run.payload = run.count-f.Records, run.numberedCount-f.Records, run.payload-payload
	o.count, o.bytes = o.count-f.Records, o.bytes-payload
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
