package messenger

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// readState is what others may see of a link's reader.
type readState struct {
	// A batch is the messages of one read. Sends wait for its end while it has more.
	inBatch, moreToRead bool
	earlyWrites         uint8 // in this batch

	paused     bool          // for want of room
	overBudget time.Duration // since when the total, not the Conn, has lacked it; else 0
	resume     chan struct{} // capacity 1; made at the first pause

	// Counts, for the patrol to see movement.
	frames, keepalives, echoes uint64
	missing                    int // of a frame that has begun; else 0
}

func (l *link) startReader() {
	l.c.m.tasks.Add(1)
	go l.read()
}

// read has the reading role until the socket fails, or until the role is
// passed on while the Handler runs here.
func (l *link) read() {
	m := l.c.m
	for {
		timed := l.decodeSampler.next(m)
		step, err := l.decoder.Next()
		if timed.picked() {
			m.counters.recvTime.Add(timed.estimate(m.now() - timed.start))
		}
		switch {
		case err != nil:
		case step == msgr2.NeedInput:
			if l.endBatch(); l.quiet {
				// Wait on a new goroutine. The stack of one that has done
				// any work would be half the memory of an idle Conn.
				l.quiet = false
				go l.read()
				return
			}
			err = l.decoder.Fill(l.socket)
		case step == msgr2.Announced:
			err = l.reserve()
		case step == msgr2.Aborted:
			err = l.skipAborted()
		case l.decoder.Frame.Tag != msgr2.TagMessage:
			err = l.control()
		case !l.receive():
			return
		}
		if err != nil {
			l.stopReading(err)
			return
		}
	}
}

// endBatch writes what the batch gave rise to, before the reader waits for more.
func (l *link) endBatch() {
	if l.wokeCallers {
		// They run sooner here than on a thread that must first be woken,
		// and their next requests can share one write.
		l.wokeCallers = false
		runtime.Gosched()
	}
	l.c.mu.Lock()
	l.inBatch, l.earlyWrites, l.missing = false, 0, 0
	if l.decoder.MidFrame() {
		l.missing = l.decoder.Missing()
	}
	l.flushAndUnlock()
}

var errNotReading = errors.New("the connection has ended")

// reserve makes room for a large message before any of it is read.
func (l *link) reserve() error {
	c := l.c
	c.mu.Lock()
	defer c.mu.Unlock()
	cost := l.decoder.BodySize() + messageOverhead
	if !l.awaitRoomLocked(cost) {
		return errNotReading
	}
	l.reserved = cost
	return nil
}

// skipAborted passes over a withdrawn frame. No checksum covers the byte that
// says so, and our own peers never withdraw one; so where damage to that byte
// could be the cause, or would lose a message, it counts as damage.
func (l *link) skipAborted() error {
	if l.extended || l.c.lossless {
		return fmt.Errorf("%w: it is marked as aborted", msgr2.ErrChecksum)
	}
	l.unreserve()
	return nil
}

func (l *link) unreserve() {
	l.c.mu.Lock()
	defer l.c.mu.Unlock()
	l.c.freeRecvLocked(l.reserved)
	l.reserved = 0
}

// awaitRoomLocked charges cost to the inbox, and pauses the reader until it
// can. It reports false if the link or the Conn ends first.
func (l *link) awaitRoomLocked(cost int) bool {
	c := l.c
	for waited := false; c.link == l; waited = true {
		var retry <-chan struct{}
		if c.inbox.waiting() < c.policy.RecvBytes {
			if retry = c.recvAccount.cover(&c.m.recvBudget, c.inbox.bytes+cost); retry == nil {
				c.inbox.bytes += cost
				return true
			}
		}
		if c.err != nil {
			break
		}
		if !waited {
			c.m.counters.recvWaits.Inc()
		}
		if l.resume == nil {
			l.resume = make(chan struct{}, 1)
		}
		if retry == nil {
			l.overBudget = 0
		} else if !waited || l.overBudget == 0 {
			l.overBudget = c.m.now()
		}
		l.paused, l.inBatch = true, false
		c.startWriterLocked()
		c.mu.Unlock()
		select {
		case <-l.resume:
		case <-retry:
		}
		c.mu.Lock()
		l.paused = false
	}
	return false
}

func (c *Conn) resumeReadingLocked() {
	if l := c.link; l != nil && l.paused {
		select {
		case l.resume <- struct{}{}:
		default:
		}
	}
}

// receive takes the message just decoded, and reports whether the caller
// still has the reading role afterwards.
func (l *link) receive() (stillReader bool) {
	c, m, frame := l.c, l.c.m, &l.decoder.Frame
	seq, more := frame.Header.Seq, l.decoder.More()
	a := m.pools.newArrival()
	a.take(frame)
	a.cost, l.reserved = l.reserved, 0

	c.mu.Lock()
	l.frames++
	l.unanswered, l.missing = 0, 0
	if c.link == l {
		c.ackLocked(frame.Header.AckSeq)
	}
	isReply := c.isOurCall(a.TID)
	if !isReply && c.inbox.busy && a.cost == 0 {
		if cost := a.size() + messageOverhead; l.awaitRoomLocked(cost) {
			a.cost = cost
		}
	}
	if c.link != l || c.err != nil {
		c.discardAndUnlock(a)
		return true
	}
	if !c.state.Accept(seq) {
		m.counters.duplicates.Inc()
		c.discardAndUnlock(a)
		return true
	}
	m.counters.countReceived(frame.WireSize, l.encoder.Secure())

	switch {
	case isReply:
		l.replyAndUnlock(a, more)
	case m.options.Handler == nil:
		m.counters.dropped.Inc()
		c.discardAndUnlock(a)
	case c.inbox.busy:
		a.compact()
		c.pushLocked(a)
		c.mu.Unlock()
	default:
		return l.handleAndUnlock(a, more)
	}
	return true
}

func (l *link) replyAndUnlock(a *arrival, more bool) {
	c := l.c
	waiter := c.takeCallLocked(a.TID)
	if waiter == nil {
		c.m.counters.dropped.Inc()
		c.discardAndUnlock(a)
		return
	}
	c.freeRecvLocked(a.cost)
	l.moreToRead = more || l.wokeCallers
	l.inBatch = l.inBatch || l.moreToRead
	c.mu.Unlock()
	l.wokeCallers = true
	waiter.reply <- a
}

func (c *Conn) discardAndUnlock(a *arrival) {
	c.freeRecvLocked(a.cost)
	c.mu.Unlock()
	a.release()
}

// control acts on the frame just decoded, which is not a message.
func (l *link) control() error {
	c, frame := l.c, &l.decoder.Frame
	n, err := msgr2.ParseNumber(frame.Tag, frame.Payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return errNotReading
	}
	switch tag := frame.Tag; {
	case tag == msgr2.TagAck:
		l.frames++
		c.ackLocked(n)
	case tag == msgr2.TagKeepalive:
		l.keepalives++
		l.quiet = true
		l.owesEcho, l.echo = true, n
	case tag == msgr2.TagKeepaliveAck:
		l.echoes++
		l.quiet = true
	case tag == msgr2.TagGoodbye && l.extended:
		l.peerDone = true
		c.ackLocked(n)
		c.endLocked(goodbyeCause(frame.Payload[8:]))
		l.dropIfDoneLocked()
	default:
		return fmt.Errorf("%w: tag %d in an open session", msgr2.ErrMalformed, tag)
	}
	return nil
}

func (l *link) stopReading(cause error) {
	c, m := l.c, l.c.m
	defer m.tasks.Done()
	if errors.Is(cause, io.EOF) && l.decoder.MidFrame() {
		cause = fmt.Errorf("the stream ended in the middle of a frame: %w", io.ErrUnexpectedEOF)
	}
	l.decoder.Release()
	l.unreserve()

	switch {
	case errors.Is(cause, msgr2.ErrChecksum):
		m.counters.checksumErrors.Inc()
	case errors.Is(cause, msgr2.ErrTooLarge):
		l.refuse(fmt.Errorf("%w: %w; raise Policy.MaxMessage", ErrTooLarge, cause))
	case errors.Is(cause, msgr2.ErrMalformed):
		l.refuse(cause)
	case errors.Is(cause, errNotReading):
		l.discardInput()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	l.failLocked(cause)
}

// refuse ends the Conn over a frame that a replay would only bring again.
func (l *link) refuse(cause error) {
	c := l.c
	c.m.counters.protocolErrors.Inc()
	c.m.warn("protocol", "refused a peer's frame", "peer", l.socket.RemoteAddr().String(), "name", c.peer.String(), "error", cause)
	c.mu.Lock()
	if c.link == l {
		c.endLocked(cause)
	}
	c.mu.Unlock()
	l.discardInput()
}

// discardInput reads until the peer hangs up, or the link lingers no longer.
func (l *link) discardInput() {
	_, _ = io.Copy(io.Discard, l.socket) // it ends only in an error
}
