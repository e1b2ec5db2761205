package messenger

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	// A Handler's messages go ahead of other blocked senders, and may queue this many
	// times Policy.SendBytes. Without that, two ends that flood each other would deadlock:
	// each queue is full, and drains only as the other's Handler gets its replies out.
	handlerShare = 3

	// A lone lossy message up to this size is written from the sender's own
	// memory. No socket takes more at once, so a larger one is copied first.
	largestLent = 4 << 20
)

// Send queues m for the peer's Handler. It blocks while the send queue is full
// (Policy.SendBytes), until there is room, ctx ends or the Conn ends. A nil error means
// only that m was queued; [Conn.Flush] waits for delivery. Every error matches
// [ErrNotSent].
//
// When Send returns, the caller may reuse m, its Front and Middle, and any borrowed Buffer
// in Data. Send may keep its own reference to a counted Buffer, such as one from
// [Conn.Alloc]. The caller still releases that Buffer, but must not write to it again.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	if m.TID&callBit != 0 {
		return notSent(errors.New("a TID with the top bit set belongs to Call; answer with Reply, or clear the TID"))
	}
	var s sending
	s.draft(m, m.TID)
	return c.send(ctx, &s)
}

// Reply sends m as the answer to the request with this TID, and ignores m.TID. It may be
// called from any goroutine, and after the Handler has returned. Blocking, ownership and
// errors are as for [Conn.Send].
//
// The reply to a call goes straight to the caller. If it exceeds the peer's
// Policy.MaxMessage, both Reply and that call fail with [ErrTooLarge]. The reply to a
// message from Send goes to the peer's Handler.
func (c *Conn) Reply(ctx context.Context, tid uint64, m *Message) error {
	if c.isOurCall(tid) {
		return notSent(errors.New("the TID is not of a request that came on this Conn"))
	}
	s := sending{isReply: true}
	if s.draft(m, tid); tid&callBit != 0 {
		s.Lane = flow.Replies
	}
	if s.Lane == flow.Replies && s.Size > c.peerMaxMessage && s.Size <= c.policy.MaxMessage {
		notice := sending{isReply: true, Draft: outbox.Draft{Lane: s.Lane, Header: msgr2.Header{TID: tid, Flags: msgr2.ReplyTooLarge}}}
		_ = c.send(ctx, &notice) // the size is the error to report
	}
	err := c.send(ctx, &s)
	if s.answered.TID != 0 {
		c.noteAnswered(s.answered)
	}
	return err
}

// A sending is one message on its way into the outbox.
type sending struct {
	outbox.Draft
	isReply  bool
	call     *inbox.Call
	answered inbox.Request // by this reply, if it was retained
	caller   *Conn         // whose Handler makes the call, if any
	reads    *link.Link    // set if the caller has taken its reading role
}

func (s *sending) draft(m *Message, tid uint64) {
	h := &s.Header
	h.TID, h.Type, h.Priority, h.Version, h.CompatVersion = tid, m.Type, m.Priority, m.Version, m.CompatVersion
	s.Body.Front, s.Body.Middle, s.Body.Data = stack.Borrow(m.Front), stack.Borrow(m.Middle), m.Data
	s.Size = len(m.Front) + len(m.Middle) + m.Data.Len()
}

// send takes the lock only once for a message that can leave now, as most can. Any other
// waits for room, and is then copied without the lock.
func (c *Conn) send(ctx context.Context, s *sending) error {
	switch {
	case s.Size > c.policy.MaxMessage:
		return notSent(fmt.Errorf("%w: %d bytes, and Policy.MaxMessage is %d", ErrTooLarge, s.Size, c.policy.MaxMessage))
	case s.Size > c.peerMaxMessage:
		return notSent(fmt.Errorf("%w: %d bytes, and the peer's Policy.MaxMessage is %d", ErrTooLarge, s.Size, c.peerMaxMessage))
	case s.Size > msgr2.TinyBody && c.out.Whole(s.Size) && c.sumsData.Load():
		s.Body.Sum() // here, while the writer is busy with others
	}
	var ended error
	if ctx.Err() != nil {
		ended = waitError(ctx)
	}

	var fx effects
	c.mu.Lock()
	err := c.refusalLocked(s.Lane)
	if err == nil {
		err = ended
	}
	admitted := err == nil && c.admitLocked(s)
	gone := admitted && c.sendNowLocked(s, &fx)
	c.mu.Unlock()
	if gone {
		if fx.write != nil {
			c.writeOnce(fx.write, fx.batch)
		}
		return nil
	}
	if err == nil && !admitted {
		err = c.awaitRoom(ctx, s)
	}
	if err == nil {
		err = c.queue(s)
	}
	if err != nil {
		return notSent(err)
	}
	return nil
}

// refusalLocked returns why nothing more may enter a lane, if that is so.
func (c *Conn) refusalLocked(lane flow.Lane) error {
	if lane == flow.Requests && c.parting.refusal != nil {
		return c.parting.refusal
	}
	return c.err
}

// admitLocked gives s its rank, and reserves room for it if that needs no wait.
func (c *Conn) admitLocked(s *sending) bool {
	if c.policy.ByPriority {
		if s.Rank = int(s.Header.Priority); s.Lane == flow.Replies {
			s.Rank = max(s.Rank, int(c.in.Priority(s.Header.TID)))
		}
	}
	return c.out.TryAdmit(&s.Draft, c.requestFor(s, s.isReply))
}

func (c *Conn) requestFor(s *sending, byHandler bool) flow.Request {
	if byHandler {
		return flow.Request{Cost: s.Cost(), Limit: handlerShare * c.policy.SendBytes, Rank: s.Rank + math.MaxUint16 + 1}
	}
	return flow.Request{Cost: s.Cost(), Limit: c.policy.SendBytes, Rank: s.Rank}
}

// sendNowLocked reports false if s must first be copied, with the lock free.
func (c *Conn) sendNowLocked(s *sending, fx *effects) bool {
	l := c.link
	switch {
	case l == nil || !l.CanStage() || !c.out.Clear(&s.Draft):
		return c.packLocked(s, fx)
	case s.Small():
		c.commitLocked(s)
		c.stageLocked(l, &s.Draft, fx)
	case !c.lossless && !l.Writing && s.Size <= largestLent:
		c.commitLocked(s)
		c.out.Push(c.m.pools.sends.Borrow(&s.Draft, c.m.clock.Now()))
		c.takeWritingLocked(fx)
	default:
		return false
	}
	return true
}

// packLocked queues a tiny message, and reports false for any other.
func (c *Conn) packLocked(s *sending, fx *effects) bool {
	if s.call != nil || !s.Packs() {
		return false
	}
	c.commitLocked(s)
	c.out.Pack(&s.Draft)
	c.queuedLocked(fx)
	return true
}

// queuedLocked must be called after a message is added to the outbox.
func (c *Conn) queuedLocked(fx *effects) {
	if c.resting {
		c.wakeLocked()
	}
	if c.link == nil && c.out.Stats().Messages == 1 {
		c.syncSession() // it may be our turn to dial
	}
	c.takeWritingLocked(fx)
}

// commitLocked does the bookkeeping for s once it is certain to be sent.
func (c *Conn) commitLocked(s *sending) {
	if l := c.link; l != nil && l.Vacant {
		c.takeReadingLocked(l, s)
	}
	if s.call != nil {
		c.openCallLocked(s.call)
		c.deepenLocked(s.caller)
		s.Header.TID, s.Ticket = s.call.TID, &s.call.Ticket
	} else if s.isReply {
		c.in.Reply(s.Header.TID, s.Lane == flow.Replies, &s.answered)
	}
}

// stageLocked frames a small message directly into the link's open batch, bypassing the
// outbox's queue.
func (c *Conn) stageLocked(l *link.Link, d *outbox.Draft, fx *effects) {
	c.out.Pass(d)
	b := l.Stage(d, c.in.Received)
	if !c.lossless {
		b.Room[d.Lane] += d.Cost()
	}
	if timed := c.sampler.queue.Next(&c.m.clock); timed.Picked() {
		b.Queued = b.Queued.Join(timed)
	}
	switch l.WhoWrites() {
	case link.Sender:
		c.takeWritingLocked(fx)
	case link.Goroutine:
		c.startWriterLocked()
	}
}

// queue puts s, for which room is set aside, in the outbox.
func (c *Conn) queue(s *sending) error {
	kept := c.m.pools.sends.Keep(&s.Draft, c.m.clock.Now())
	var fx effects
	c.mu.Lock()
	err := c.refusalLocked(s.Lane)
	if err == nil {
		c.commitLocked(s)
		kept.Header.TID, kept.Ticket = s.Header.TID, s.Ticket
		c.out.Push(kept)
		c.queuedLocked(&fx)
	} else {
		c.out.Discard(kept)
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.apply(&fx)
	return err
}
