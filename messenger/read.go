package messenger

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

var errNotReading = errors.New("the connection has ended")

// awaitInput starts the reading role when input may be a long time coming. It runs on a
// fresh goroutine to keep the stack minimal: a grown stack would be half the memory of an
// idle Conn.
func (c *Conn) awaitInput(l *link.Link) {
	if err := l.Filled(l.Reader.Fill(l.Socket)); err != nil && err != link.ErrInterrupted { //nolint:errorlint // never wrapped
		c.stopReading(l, err)
		return
	}
	c.read(l)
}

// A turn is what has become of the reading role after one step.
type turn uint8

const (
	stillReader turn = iota
	passedOn
	ownReply // passed on too, by a caller that has its reply
)

// read holds the reading role until the socket fails, or another goroutine takes the role over.
func (c *Conn) read(l *link.Link) {
	for {
		switch turn, err := c.readStep(l); {
		case turn != stillReader:
			return
		case err != nil && err != link.ErrInterrupted: //nolint:errorlint // never wrapped
			c.stopReading(l, err)
			return
		}
	}
}

// readStep takes one frame, or waits for more input.
func (c *Conn) readStep(l *link.Link) (turn, error) {
	r := &l.Reader
	timed := r.Sampler.Next(&c.m.clock)
	step, err := r.Next()
	if timed.Picked() {
		c.worker.counters.recvTime.Add(timed.Estimate(c.m.clock.Now()))
	}
	switch {
	case err != nil:
	case step == msgr2.NeedInput:
		if c.endBatch(l); r.Quiet && !r.Large && l.Caller == nil {
			r.Quiet, r.Spare = false, nil
			go c.awaitInput(l)
			return passedOn, nil
		}
		err = c.fill(l)
	case step == msgr2.Announced:
		err = c.expect(l)
	case step == msgr2.DataNext:
		c.place(l)
	case step == msgr2.Aborted:
		err = c.skipAborted(l)
	case r.Frame.Tag != msgr2.TagMessage:
		err = c.control(l)
	default:
		return c.receive(l)
	}
	return stillReader, err
}

// endBatch runs when the input of one read is used up. It writes the replies and acks that
// this input produced, before the reader blocks again.
func (c *Conn) endBatch(l *link.Link) {
	if l.Reader.WokeCallers {
		// Yield to the callers just woken: they start sooner on this thread than on a
		// sleeping one, and their next requests can share one write.
		l.Reader.WokeCallers = false
		runtime.Gosched()
	}
	var fx effects
	c.mu.Lock()
	if l.Landing != nil && !c.in.Calls.Has(l.Landing) {
		c.letGoLocked(l)
	}
	l.EndBatch()
	c.settleAndWriteLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
}

func (c *Conn) fill(l *link.Link) error {
	if r := &l.Reader; r.Large && !c.windows {
		if err := c.pay(l, 2*r.Arrived()+msgr2.GradualStart, 0); err != nil {
			return err
		}
	}
	return l.Fill()
}

// expect checks that the receive window covers a large frame, before memory is allocated for it.
func (c *Conn) expect(l *link.Link) error {
	r := &l.Reader
	if r.Large = true; !c.windows {
		return c.pay(l, msgr2.GradualStart, 0)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return errNotReading
	}
	if err := c.in.Covers(c.laneOf(r.Frame.Header.TID), r.BodySize()); err != nil && r.Frame.Header.Seq > c.in.Received {
		// The TID is not checked yet, so damage may be the cause.
		return fmt.Errorf("%w: %s", msgr2.ErrChecksum, err.Error())
	}
	return nil
}

// skipAborted skips a frame that its sender aborted. No checksum covers the byte that says
// so. It is treated as corruption if the peer is msgr, which never aborts a frame, or if
// the Conn is lossless and so must not risk losing a message.
func (c *Conn) skipAborted(l *link.Link) error {
	if l.Extended || c.lossless {
		return fmt.Errorf("%w: it is marked as aborted", msgr2.ErrChecksum)
	}
	l.Skip()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.in.Refund(&l.Bill)
	return nil
}

// A handoff is what the reader must do with a frame, once it has unlocked.
type handoff struct {
	tightenFirst bool
	turn         turn
	discard      *inbox.Arrival
	reply        *inbox.Call
	handle       *inbox.Arrival
	timed        clock.Sample
	err          error
}

// receive takes the message or fragment just decoded.
func (c *Conn) receive(l *link.Link) (turn, error) {
	if !c.windows {
		if err := c.pay(l, l.Reader.BodySize(), l.Reader.Frame.Header.AckSeq); err != nil {
			return stillReader, err
		}
	}
	a := l.TakeMessage()
	if a.Header.Remaining != 0 {
		a.Tighten()
	}
	var next handoff
	if c.take(l, a, &next); next.tightenFirst {
		a.Tighten()
		c.take(l, a, &next)
	}
	switch {
	case next.handle != nil:
		return c.handleInline(l, next.handle, next.timed), nil
	case next.reply != nil && next.turn != ownReply:
		next.reply.Done <- struct{}{}
	case next.discard != nil:
		next.discard.Release()
	}
	return next.turn, next.err
}

func (c *Conn) take(l *link.Link, a *inbox.Arrival, next *handoff) {
	lane, more := c.laneOf(a.Header.TID), l.Reader.More()
	c.mu.Lock()
	if l.Landing != nil {
		c.letGoLocked(l)
	} else if l.ExpectsBulk && a.Size <= msgr2.SmallMessage && a.Header.Flags&msgr2.Continues == 0 {
		l.ExpectsBulk = false
	}
	if next.tightenFirst = lane == flow.Requests && (c.in.Busy || l.Caller != nil) && !a.Tight(); !next.tightenFirst {
		if whole := c.takeFrameLocked(l, a, lane, next); whole != nil {
			c.deliverLocked(l, whole, lane, more, next)
		}
	}
	c.mu.Unlock()
}

// takeFrameLocked returns the message that a completes, if any.
func (c *Conn) takeFrameLocked(l *link.Link, a *inbox.Arrival, lane flow.Lane, next *handoff) (whole *inbox.Arrival) {
	h := &a.Header
	if l.NoteMessage(); c.link == l {
		c.ackLocked(h.AckSeq)
	}
	switch {
	case c.link != l || c.err != nil:
	case h.Seq <= c.in.Received: // Ceph leaves gaps where it withdraws a message, so a gap is no error
		c.m.counters.duplicates.Inc()
	case c.parting.deaf && lane == flow.Requests:
		c.refuseLateLocked(h.TID)
	case c.windows:
		if whole, next.err = c.in.Add(a, lane); next.err == nil {
			c.tookLocked(l, h, whole != nil)
			return whole
		}
	default:
		c.in.AddPaid(&l.Bill)
		c.tookLocked(l, h, true)
		return a
	}
	c.in.Refund(&l.Bill)
	next.discard = a
	return nil
}

func (c *Conn) tookLocked(l *link.Link, h *msgr2.Header, whole bool) {
	if !c.parting.skipped {
		c.in.Received = h.Seq
	}
	l.OwesAck = l.OwesAck || c.lossless || h.Flags&msgr2.WantsAck != 0
	c.intake.count(whole, l.Reader.Frame.WireSize, l.Secure())
}

// deliverLocked routes a complete message to its caller or to the Handler. more says that
// further input is already buffered.
func (c *Conn) deliverLocked(l *link.Link, a *inbox.Arrival, lane flow.Lane, more bool, next *handoff) {
	switch {
	case lane == flow.Replies:
		if next.reply = c.takeCallLocked(a.Header.TID); next.reply == nil {
			break
		}
		c.in.Pass(a, lane)
		c.in.Calls.Replies, c.in.Calls.ReplyTime = c.in.Calls.Replies+1, c.in.Calls.ReplyTime+max(a.At-next.reply.Began, 0)
		if next.reply.Reply = a; next.reply.Written { // by the reader of an earlier socket, who will signal
			next.reply = nil
			return
		}
		if next.turn = c.leaveReadingLocked(l, next.reply, more); next.turn == stillReader {
			l.MoreToRead, l.Reader.WokeCallers = more || l.Reader.WokeCallers, true
			l.InBatch = l.InBatch || l.MoreToRead
		}
		return
	case c.m.options.Handler != nil:
		if a.Header.TID&callBit != 0 {
			c.in.Requests.Unanswered++
		}
		if l.LastRequest = a.At; c.in.Busy || l.Caller != nil { // a caller may hold what the Handler needs
			c.in.Push(a)
			c.worker.counters.inboxMessages.Add(1)
			c.m.counters.inboxPeak.Observe(c.m.inboxMessages())
			c.startHandlerLocked()
			return
		}
		c.watchLocked(!l.InBatch)
		c.in.Busy, c.inline, l.InBatch, l.MoreToRead = true, l, true, more
		c.in.Begin(a, 0)
		next.handle, next.timed = a, c.sampler.handler.Next(&c.m.clock)
		return
	}
	c.in.Pass(a, lane)
	c.m.counters.dropped.Inc()
	next.discard = a
}

func (c *Conn) stopReading(l *link.Link, cause error) {
	defer c.m.tasks.Done()
	if l.Landing != nil {
		c.mu.Lock()
		c.letGoLocked(l)
		c.mu.Unlock()
	}
	switch cause = l.StopReading(cause); {
	case errors.Is(cause, msgr2.ErrChecksum):
		c.m.counters.checksumErrors.Inc()
	case errors.Is(cause, msgr2.ErrTooLarge):
		c.refuse(l, fmt.Errorf("%w: %w; raise Policy.MaxMessage", ErrTooLarge, cause))
	case errors.Is(cause, msgr2.ErrMalformed):
		c.refuse(l, cause)
	case errors.Is(cause, errNotReading):
		l.DiscardInput()
	}
	var fx effects
	c.mu.Lock()
	c.in.Refund(&l.Bill)
	c.failLocked(l, cause)
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
}

// refuse ends the Conn because of an invalid frame. Reconnecting would only replay it.
func (c *Conn) refuse(l *link.Link, cause error) {
	c.m.counters.protocolErrors.Inc()
	c.m.warn("protocol", "refused a peer's frame", "peer", l.Remote.String(), "name", c.peer.String(), "error", cause)
	var fx effects
	c.mu.Lock()
	if l.InBatch = false; c.link == l {
		c.endLocked(cause)
		c.out.Halt() // no more credit will be read
	}
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
	l.DiscardInput()
}
