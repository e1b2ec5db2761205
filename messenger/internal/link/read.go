package link

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A Reader belongs to the goroutine with the reading role.
type Reader struct {
	*msgr2.Decoder
	Sampler     clock.Sampler
	WokeCallers bool           // in this batch
	Quiet       bool           // this batch had a frame, such as a keepalive, that suggests an idle Conn
	Large       bool           // the frame under way was announced
	Spare       *inbox.Arrival // emptied, for the next message

	filled time.Duration
	tight  inbox.Tightness
}

// ReadState is what others may see of the reader.
type ReadState struct {
	// A batch is the messages of one read. While more of it remains, sends are held back,
	// to be written together at its end.
	InBatch, MoreToRead bool
	earlyWrites         uint8 // in this batch

	PeerDone bool // it said goodbye
	Carried  bool // an ack or a keepalive has arrived, so the path works

	Lone

	Landing     *inbox.Call // whose memory the reader may be writing to
	ExpectsBulk bool        // large data is expected, to be read directly into its destination

	// Only a peer without windows can make the reader pause.
	Paused bool
	Resume chan struct{} // capacity 1; made at the first pause
	Bill   inbox.Bill

	// Counts, for the patrol to see movement.
	Bytes, Messages, Answers uint64
	Missing                  int // of a frame that has begun; else 0
}

// Fill waits for more input. A large frame may take long to arrive, so the pieces received
// so far are tightened first; see [flow.Slack].
func (l *Link) Fill() error {
	r := &l.Reader
	if r.Large {
		l.shared.Arrivals.Tighten(r.Frame.Data, &r.tight)
	}
	if memory := r.Unfilled(); memory.Len() > 0 {
		return l.Filled(l.readInto(memory))
	}
	return l.Filled(r.Fill(l.source))
}

// A Placer is a socket whose device can write into a Buffer from its own Alloc.
// It lends large data in whole pages.
type Placer interface {
	// ReadInto is Read. When it returns, nothing writes to dst.
	ReadInto(dst stack.Buffer) (int, error)
}

// LendsPages reports whether the socket is a Placer.
func (l *Link) LendsPages() bool { return l.placer != nil }

func (l *Link) readInto(memory stack.Buffer) (err error) {
	const step = 256 << 10 // small enough to checksum while it is still in the cache
	var n int
	if memory = memory.Slice(0, min(memory.Len(), step)); l.placer != nil {
		n, err = l.placer.ReadInto(memory)
	} else {
		n, err = l.Socket.Read(memory.Bytes())
	}
	l.Reader.Filled(n)
	return err
}

// Filled takes the outcome of the Reader's Fill, and returns that of the Link's.
func (l *Link) Filled(err error) error {
	if err != nil {
		return l.resume(err)
	}
	l.Reader.filled = l.now()
	return nil
}

// FilledAt returns when the present input was read.
func (r *Reader) FilledAt() time.Duration { return r.filled }

// Arrived returns how many bytes of the frame under way are here, at most.
func (r *Reader) Arrived() int { return r.Frame.WireSize - r.Missing() }

// TakeMessage returns the message or fragment just decoded.
func (l *Link) TakeMessage() *inbox.Arrival {
	r := &l.Reader
	spare := r.Spare
	r.Large, r.Spare = false, nil
	return l.shared.Arrivals.Take(spare, &r.Frame, r.BodySize(), &r.tight, r.filled)
}

// Skip forgets a frame that its sender withdrew.
func (l *Link) Skip() {
	l.Reader.Large = false
	l.shared.Arrivals.Loosen(&l.Reader.tight)
}

// StopReading frees the reader's memory, and returns err with what the decoder knows of it.
func (l *Link) StopReading(err error) error {
	if errors.Is(err, io.EOF) && l.Reader.MidFrame() {
		err = fmt.Errorf("the stream ended in the middle of a frame: %w", io.ErrUnexpectedEOF)
	}
	l.Reader.Release()
	l.Skip()
	return err
}

// DiscardInput reads until the peer hangs up, or the socket is closed.
func (l *Link) DiscardInput() {
	for err := ErrInterrupted; errors.Is(err, ErrInterrupted); err = l.resume(err) {
		_, err = io.Copy(io.Discard, l.Socket)
	}
}

// NoteMessage counts a message frame. The reader calls it under the Conn's lock.
func (l *Link) NoteMessage() {
	l.Messages++
	l.Bytes, l.Missing, l.unanswered = l.Reader.Received, 0, 0
}

// EndBatch says that all input is used. The reader calls it under the Conn's lock.
func (l *Link) EndBatch() {
	l.InBatch, l.earlyWrites, l.Missing, l.Bytes, l.Reader.Sparing = false, 0, 0, l.Reader.Received, l.ExpectsBulk
	if l.Reader.MidFrame() {
		l.Missing = l.Reader.Missing()
	}
}

// Pause prepares the reader's wait on Resume.
func (s *ReadState) Pause() {
	if s.InBatch = false; s.Resume == nil {
		s.Resume = make(chan struct{}, 1)
	}
}

// Wake resumes a reader that has paused.
func (s *ReadState) Wake() {
	select {
	case s.Resume <- struct{}{}:
	default:
	}
}
