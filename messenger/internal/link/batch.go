package link

import (
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
)

// writeStep is how much a blocked writer hands over between signs of progress.
const writeStep = 256 << 10

// A Batch is the frames of one write. It is guarded by the Conn's lock while it
// is open, and belongs to the writer once it is taken.
type Batch struct {
	Frames []outbox.Frame // to follow what is staged; the writer frames them

	Messages, MessageBytes int
	LastSeq                uint64
	Room                   [flow.Lanes]int // to give back once it is written
	Queued                 clock.Sample    // of one of its messages, if that was picked
	Since                  time.Duration   // when it first had to wait; 0 if it did not
	Timed                  clock.Sample    // the write, if it was picked

	out  msgr2.Output
	part msgr2.Body // for cutting Frames

	ack        uint64 // for the headers of Frames
	mayBeBurst bool
}

// Recycle frees b's memory. That can run the application's code, so no lock may be held.
func (s *Shared) Recycle(b *Batch) {
	b.out.Reset()
	b.Messages, b.MessageBytes, b.LastSeq, b.Room, b.Queued = 0, 0, 0, [flow.Lanes]int{}, clock.Sample{}
	s.batches.Put(b)
}

// A Result is the outcome of one write.
type Result struct {
	Left   int // bytes of the Batch
	Err    error
	At     time.Duration // when it ended; 0 if that does not matter
	Framed bool          // the writer read the Batch's Frames, and is done with their Messages
}

// Offer frames and seals b, and writes what the socket takes at once. What is
// left needs none of a sender's memory.
func (l *Link) Offer(b *Batch) (r Result) {
	if r.Framed = len(b.Frames) > 0; r.Framed {
		l.frame(b)
	}
	if r.Err = l.encoder.Seal(&b.out); r.Err == nil {
		var n int64
		n, r.Err = l.Socket.TryWriteBuffers(b.out.Unwritten())
		b.out.Advance(int(n))
	}
	if r.Left = b.out.Len(); r.Left > 0 && r.Err == nil {
		b.out.Own()
	}
	if r.Left > 0 || b.mayBeBurst || b.Timed.Picked() {
		r.At = l.now()
	}
	return r
}

// Continue waits for the socket to take more of a Batch that was offered.
func (l *Link) Continue(b *Batch) Result {
	n, err := l.Socket.WriteBuffers(b.out.Next(writeStep))
	b.out.Advance(int(n))
	return Result{Left: b.out.Len(), Err: err}
}

func (l *Link) frame(b *Batch) {
	before := b.out.Len()
	for i := range b.Frames {
		if f := &b.Frames[i]; f.Records > 0 {
			l.frameRecords(b, f)
		} else {
			l.frameBytes(b, f)
		}
		b.LastSeq = b.Frames[i].Seq
		clear(b.part.Data)
	}
	b.MessageBytes += b.out.Len() - before
	clear(b.Frames)
	b.Frames, b.part = b.Frames[:0], msgr2.Body{Data: b.part.Data[:0]}
}

func (l *Link) frameBytes(b *Batch, f *outbox.Frame) {
	header := f.Message.Header
	header.Seq, header.AckSeq, header.Flags = f.Seq, b.ack, header.Flags|f.Flags
	header.Remaining = uint32(f.Message.Size - f.Offset - f.Len)
	b.part.Slice(&f.Message.Body, f.Offset, f.Len)
	if l.encoder.Message(&b.out, &header, &b.part); f.Last() {
		b.Messages++
	}
}

func (l *Link) frameRecords(b *Batch, f *outbox.Frame) {
	header := msgr2.Header{Seq: f.Seq - uint64(f.Records), AckSeq: b.ack}
	for offset := f.Offset; header.Seq < f.Seq; {
		offset = f.Message.Record(offset, &header, &b.part)
		if header.Seq++; header.Seq == f.Seq {
			header.Flags = f.Flags
		}
		l.encoder.Message(&b.out, &header, &b.part)
	}
	b.Messages += f.Records
}
