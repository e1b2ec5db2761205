package messenger

import (
	"runtime"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

const (
	// A batch of this size is written at once, so that the peer can start on it.
	fullBatch = 64 << 10

	// So are this many answers to one read, or the two ends would take turns
	// and never work at once. Each further write for that read waits for twice as many.
	firstAnswers = 32

	// Sends this close together, with nothing read between, are a burst. A
	// goroutine then writes whatever has gathered, in place of a write for each.
	burstGap = 10 * time.Microsecond

	// writeStep is how much a blocked writer hands over between signs of progress.
	writeStep = 256 << 10
)

// A batch is the frames of one write.
type batch struct {
	msgr2.Output
	messages, messageBytes int
	lastSeq                uint64
	queued                 time.Duration // set when it first has to wait
	timed                  sample
}

// writeState is the sending half of a link.
type writeState struct {
	pending   *batch // open for more frames; nil if there are none
	inFlight  *batch // the writer's
	writing   bool
	blocked   bool // the writer is waiting for the socket
	writeErr  error
	unwritten int

	writes, blockedWrites uint64 // counts, for the patrol to see movement
	unanswered            int    // writes since the last message was read
	lastWrite             time.Duration

	// Acks and keepalives are framed only when a batch leaves, so a peer that
	// does not read cannot make them pile up.
	toldReceived uint64
	owesEcho     bool
	echo         uint64
	owesProbe    bool
}

func (l *link) batchLocked() *batch {
	if l.pending == nil {
		pools := &l.c.m.pools
		b, ok := pools.batches.Get().(*batch)
		if !ok {
			b = &batch{Output: msgr2.Output{Pool: &pools.memory}}
		}
		l.pending = b
	}
	return l.pending
}

func (p *pools) recycle(b *batch) {
	b.Reset()
	*b = batch{Output: b.Output}
	p.batches.Put(b)
}

func (l *link) queueLocked(header *msgr2.Header, body *msgr2.Body) {
	c, b := l.c, l.batchLocked()
	before := b.Len()
	header.AckSeq, l.toldReceived = c.state.Received, c.state.Received
	if err := l.encoder.Message(&b.Output, header, body); err != nil {
		l.writeErr = err
	}
	size := b.Len() - before
	l.unwritten += size
	b.messages, b.messageBytes, b.lastSeq = b.messages+1, b.messageBytes+size, header.Seq
	if timed := c.queueSampler.next(c.m); timed.picked() && !b.timed.picked() {
		b.timed = timed
	}
}

func (l *link) queueControlLocked(tag msgr2.Tag, payload []byte) {
	b := l.batchLocked()
	before := b.Len()
	if err := l.encoder.Control(&b.Output, tag, payload); err != nil {
		l.writeErr = err
	}
	l.unwritten += b.Len() - before
}

func (l *link) queueNumberLocked(tag msgr2.Tag, n uint64) {
	var payload [8]byte
	l.queueControlLocked(tag, msgr2.AppendNumbers(payload[:0], n))
}

func (l *link) owesAckLocked() bool { return l.c.lossless && l.toldReceived < l.c.state.Received }

func (l *link) hasOutputLocked() bool {
	return l.writeErr == nil && l.c.link == l && (l.pending != nil || l.owesAckLocked() || l.owesEcho || l.owesProbe)
}

// takeBatchLocked gives the writer all that there is to write.
func (l *link) takeBatchLocked() {
	if l.owesAckLocked() {
		l.toldReceived = l.c.state.Received
		l.queueNumberLocked(msgr2.TagAck, l.toldReceived)
	}
	if l.owesEcho {
		l.queueNumberLocked(msgr2.TagKeepaliveAck, l.echo)
	}
	if l.owesProbe {
		now := time.Now()
		l.queueNumberLocked(msgr2.TagKeepalive, uint64(now.Nanosecond())<<32|uint64(uint32(now.Unix())))
	}
	l.owesEcho, l.owesProbe = false, false
	l.inFlight, l.pending = l.pending, nil
}

// dispatchAndUnlock decides who writes the message just queued, and when.
func (l *link) dispatchAndUnlock() {
	c, b := l.c, l.pending
	switch {
	case l.writing || l.writeErr != nil:
	case b.Len() >= fullBatch:
		l.flushAndUnlock()
		return
	case l.inBatch && l.moreToRead && b.messages >= firstAnswers<<l.earlyWrites && l.overlaps:
		l.earlyWrites++
		l.flushAndUnlock()
		return
	case l.inBatch && (l.moreToRead || l.unanswered > 0):
		// The reader flushes once for all that its batch gives rise to.
		b.Own()
		c.mu.Unlock()
		return
	case l.unanswered > 1 && c.m.now()-l.lastWrite < burstGap:
		c.startWriterLocked()
	default:
		l.flushAndUnlock()
		return
	}
	b.Own()
	if b.queued == 0 {
		b.queued = c.m.now()
	}
	c.mu.Unlock()
}

// flushAndUnlock writes on the caller's goroutine what the socket takes at
// once, and leaves the rest to a goroutine that may wait.
func (l *link) flushAndUnlock() {
	c := l.c
	if !l.writing && l.hasOutputLocked() {
		l.writing = true
		l.takeBatchLocked()
		l.tryWriteLocked()
		l.writing = false
		c.startWriterLocked()
		l.dropIfDoneLocked()
	}
	c.mu.Unlock()
}

// startWriterLocked has a goroutine write what is queued, unless one is at it.
func (c *Conn) startWriterLocked() {
	l := c.link
	if l != nil && !l.writing && (l.inFlight != nil || l.hasOutputLocked()) {
		l.writing = true
		c.m.tasks.Add(1)
		go l.writer()
	}
}

func (l *link) writeAll() {
	c := l.c
	defer c.m.tasks.Done()
	runtime.Gosched() // let the other senders of a burst add theirs
	c.mu.Lock()
	defer c.mu.Unlock()
	for l.inFlight != nil || l.hasOutputLocked() {
		if l.inFlight == nil {
			l.takeBatchLocked()
			l.tryWriteLocked()
			continue
		}
		l.blocked = true
		c.mu.Unlock()
		n, err := l.socket.WriteBuffers(l.inFlight.Next(writeStep))
		l.inFlight.Advance(int(n))
		c.mu.Lock()
		l.blocked = false
		l.blockedWrites++
		l.wroteLocked(int(n), l.inFlight.Len() == 0, err)
	}
	l.writing = false
	l.dropIfDoneLocked()
}

// tryWriteLocked unlocks while it offers the batch in flight to the socket.
func (l *link) tryWriteLocked() {
	c, m, b := l.c, l.c.m, l.inFlight
	timed := c.writeSampler.next(m)
	l.unanswered++
	mayBeBurst := l.unanswered > 1
	c.mu.Unlock()

	n, err := l.socket.TryWriteBuffers(b.Unwritten())
	b.Advance(int(n))
	done := b.Len() == 0
	var now time.Duration
	if mayBeBurst || timed.picked() || !done {
		now = m.now()
	}
	if timed.picked() {
		m.counters.sendTime.Add(timed.estimate(now - timed.start))
	}
	if !done {
		b.Own()
	}

	c.mu.Lock()
	l.lastWrite = now
	if b.queued == 0 {
		b.queued = now
	}
	l.wroteLocked(int(n), done, err)
}

func (l *link) wroteLocked(n int, done bool, err error) {
	c, m, b := l.c, l.c.m, l.inFlight
	l.unwritten -= n
	if done {
		l.writes++
		c.written = max(c.written, b.lastSeq)
		m.counters.countSent(b, l.encoder.Secure())
		if b.timed.picked() {
			m.counters.sendQueue.Observe(m.now() - b.timed.start)
		}
	}
	if err != nil {
		// The reader fails the link, once it has read what the peer left us.
		l.writeErr = err
		if c.err != nil {
			l.failLocked(err)
		}
	}
	if done || err != nil || c.link != l {
		m.pools.recycle(b)
		l.inFlight = nil
	}
	c.settleSendLocked()
}

func (l *link) discardPendingLocked() {
	if l.pending != nil {
		l.c.m.pools.recycle(l.pending)
		l.pending = nil
	}
}
