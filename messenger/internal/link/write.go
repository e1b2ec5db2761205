package link

import (
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
)

const (
	// A batch of this size is written at once, so that the peer can start on it.
	fullBatch = 64 << 10

	// Beyond this size, messages wait in the outbox, where they can still be withdrawn or overtaken.
	largestStaged = 256 << 10

	// Once one read has produced this many replies they are written early. Otherwise the
	// two ends would take turns, and never work in parallel. The threshold doubles with
	// each early write.
	firstAnswers = 32

	// Sends this close together, with nothing read between, are a burst.
	burstGap = 10 * time.Microsecond
)

// WriteState is the sending half of a Link. The Conn's lock guards it, and the
// methods of Link in this file.
type WriteState struct {
	open     *Batch // takes more frames; nil if there are none
	InFlight *Batch // the writer's
	Writing  bool   // a goroutine has the role
	Blocked  bool   // it is waiting for the socket
	WriteErr error

	SaidGoodbye bool

	// Control frames are made only when a batch leaves, so a peer that does not
	// read cannot make them pile up.
	OwesUpdate, OwesAck, OwesProbe bool
	OwesStory                      []byte // the latest
	owesEcho                       bool
	echo                           uint64
	toldReceived                   uint64
	probe                          probe

	Writes, BlockedWrites uint64 // counts, for the patrol to see movement
	unanswered            int    // writes since the last message was read
	lastWrite             time.Duration
	inFlightBytes         int
	openSince, flownSince time.Duration // set when the batch first has to wait
}

// A probe is a keepalive. Its echo shows that the peer has read all before it,
// which on a lossy session nothing else does.
type probe struct {
	stamp, after uint64
	unanswered   bool
}

// Open returns the batch that takes more frames.
func (l *Link) Open() *Batch {
	if l.open == nil {
		b, ok := l.shared.batches.Get().(*Batch)
		if !ok {
			b = &Batch{out: msgr2.Output{Pool: l.shared.Memory, Reused: true}}
		}
		l.open = b
	}
	return l.open
}

// CanStage reports whether a small message framed now would leave soon.
func (l *Link) CanStage() bool {
	return l.flownSince == 0 && l.WriteErr == nil && (l.open == nil || l.open.out.Len() < largestStaged)
}

// Stage frames a small message that has its number.
func (l *Link) Stage(d *outbox.Draft, received uint64) *Batch {
	b := l.Open()
	before := b.out.Len()
	d.Header.AckSeq, l.toldReceived = received, received
	l.encoder.Message(&b.out, &d.Header, &d.Body)
	b.Messages, b.MessageBytes, b.LastSeq = b.Messages+1, b.MessageBytes+b.out.Len()-before, d.Header.Seq
	return b
}

// StageControl frames anything but a message.
func (l *Link) StageControl(tag msgr2.Tag, payload []byte) {
	l.encoder.Control(&l.Open().out, tag, payload)
}

func (l *Link) stageNumber(tag msgr2.Tag, n uint64) {
	var payload [8]byte
	l.StageControl(tag, msgr2.AppendNumbers(payload[:0], n))
}

// StageUpdate frames u, which also serves as an ack.
func (l *Link) StageUpdate(u *msgr2.Update) {
	var payload [msgr2.UpdateSize]byte
	l.StageControl(msgr2.TagUpdate, u.Append(payload[:0]))
	l.OwesUpdate, l.toldReceived = false, u.Received
}

// StageGoodbye frames the end of the session, which also serves as an ack.
func (l *Link) StageGoodbye(received uint64, why byte) {
	l.StageControl(msgr2.TagGoodbye, append(msgr2.AppendNumbers(nil, received), why))
	l.SaidGoodbye, l.toldReceived = true, received
}

// Echo notes a keepalive that the next batch answers.
func (l *Link) Echo(stamp uint64) { l.owesEcho, l.echo = true, stamp }

// Echoed takes an echo, and returns the last frame that the peer had read by then, or 0.
func (l *Link) Echoed(stamp uint64) uint64 {
	if !l.probe.unanswered || stamp != l.probe.stamp {
		return 0
	}
	l.probe.unanswered = false
	return l.probe.after
}

// Probing reports whether a keepalive waits for its echo.
func (l *Link) Probing() bool { return l.probe.unanswered }

func (l *Link) stageProbe(numbered uint64) {
	if !l.probe.unanswered {
		const nanosecond = 1 << 32 // the stamp is Ceph's utime
		now := time.Now()
		stamp := uint64(now.Nanosecond())*nanosecond | uint64(uint32(now.Unix()))
		if stamp == l.probe.stamp {
			stamp += nanosecond
		}
		l.probe = probe{stamp, numbered, true}
	}
	l.stageNumber(msgr2.TagKeepalive, l.probe.stamp)
}

// HasOutput reports whether the Link itself has something to write.
func (l *Link) HasOutput(received uint64) bool {
	return l.open != nil || l.OwesUpdate || l.OwesStory != nil || l.owesEcho || l.OwesProbe || l.OwesAck && l.toldReceived < received
}

// Take gives the writer all that is staged or owed, and the next frames of from.
func (l *Link) Take(from *outbox.Outbox, received uint64) *Batch {
	b, numbered := l.Open(), from.Numbered()
	if !from.Idle() {
		b.Frames = from.Cut(b.Frames)
	}
	if l.OwesAck && l.toldReceived < received {
		l.stageNumber(msgr2.TagAck, received)
		l.toldReceived = received
	}
	if l.owesEcho {
		l.stageNumber(msgr2.TagKeepaliveAck, l.echo)
	}
	if l.OwesStory != nil {
		l.StageControl(msgr2.TagStory, l.OwesStory)
		l.OwesStory = nil
	}
	if l.OwesProbe {
		l.stageProbe(numbered)
	}
	l.OwesAck, l.owesEcho, l.OwesProbe = false, false, false

	l.unanswered++
	b.ack, b.mayBeBurst = received, l.unanswered > 1
	l.inFlightBytes = b.out.Len()
	for i := range b.Frames {
		l.inFlightBytes += b.Frames[i].Len
	}
	if b.Since = l.openSince; len(b.Frames) > 0 {
		b.Since = b.Frames[0].Message.Queued
	}
	l.InFlight, l.open, l.openSince = b, nil, 0
	return b
}

// Wrote takes the Result of a write, and reports whether the writer is done with its Batch.
func (l *Link) Wrote(r Result) (done bool) {
	if l.Blocked {
		l.Blocked, l.BlockedWrites = false, l.BlockedWrites+1
	} else {
		l.lastWrite, l.flownSince = r.At, r.At
	}
	if r.Err != nil {
		l.WriteErr = r.Err
	} else if l.inFlightBytes = r.Left; r.Left > 0 {
		return false
	} else {
		l.Writes++
	}
	l.InFlight, l.inFlightBytes, l.flownSince = nil, 0, 0
	return true
}

// Abandon returns the batches that no writer has, for the caller to recycle.
func (l *Link) Abandon() (batches []*Batch) {
	if l.open != nil {
		batches, l.open = append(batches, l.open), nil
	}
	if l.InFlight != nil && !l.Writing {
		batches, l.InFlight = append(batches, l.InFlight), nil
	}
	return batches
}

// Unwritten returns the bytes that are framed, and that the socket has not taken.
func (l *Link) Unwritten() int {
	if l.open == nil {
		return l.inFlightBytes
	}
	return l.inFlightBytes + l.open.out.Len()
}

// Oldest returns since when framed bytes have waited, or 0.
func (l *Link) Oldest() time.Duration {
	if l.flownSince != 0 {
		return l.flownSince
	}
	return l.openSince
}

// A Turn says who writes a message that was just staged.
type Turn int

const (
	// Sender means at once, on the sender's goroutine, which saves a lone message a hop.
	Sender Turn = iota
	// Goroutine means a new one, which writes what the burst has gathered by then.
	Goroutine
	// Other means that the writer or the reader will come to it.
	Other
)

// WhoWrites decides who writes the open batch, trading latency against system calls. A
// lone message is written at once by its sender. Replies to a batch of input are left for
// the reader to write together. A burst of sends goes to a new goroutine, so that more can
// gather before it runs.
func (l *Link) WhoWrites() Turn {
	var (
		full         = l.open.out.Len() >= fullBatch
		manyAnswers  = l.InBatch && l.MoreToRead && l.overlaps && l.open.Messages >= firstAnswers<<l.earlyWrites
		readerWrites = l.InBatch && (l.MoreToRead || l.unanswered > 0) // once, for all that its batch gives rise to
	)
	turn := Other
	switch {
	case l.Writing:
	case full:
		return Sender
	case manyAnswers:
		l.earlyWrites++
		return Sender
	case readerWrites:
		return Other
	case l.unanswered > 1 && l.now()-l.lastWrite < burstGap:
		turn = Goroutine
	default:
		return Sender
	}
	if l.openSince == 0 {
		l.openSince = l.now()
	}
	return turn
}
