package messenger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// overdraft is how many times Policy.SendBytes a Handler may queue. If both
// ends flood, each has a full queue of its own, must answer the other's, and
// sees the acks only after those answers.
const overdraft = 3

// Once acks are this late, small counted pieces are copied for replay. Each may
// be a slice of a large read buffer, which Policy.SendBytes does not count.
const lateAck = 50 * time.Millisecond

// An unacked message is kept for replay.
type unacked struct {
	header msgr2.Header
	body   msgr2.Body
	cost   int
	queued time.Duration
}

// Send queues m, and waits while the queue is full. An error means that m was
// not queued. On return the caller may reuse m and all that it borrows.
// Counted Buffers may be retained, and must not change until they are recycled.
func (c *Conn) Send(ctx context.Context, m *Message) error {
	if m.TID&callBit != 0 {
		return notSent(errors.New("a TID with the top bit set belongs to Call; answer with Reply, or clear the TID"))
	}
	return c.send(ctx, m, m.TID, sendPlain, nil)
}

// Reply is Send with the TID of a request. It may follow the Handler's return.
func (c *Conn) Reply(ctx context.Context, tid uint64, m *Message) error {
	if c.isOurCall(tid) {
		return notSent(errors.New("the TID is not of a request that came on this Conn"))
	}
	return c.send(ctx, m, tid, sendReply, nil)
}

type sendKind bool

const sendPlain, sendReply sendKind = false, true

func notSent(cause error) error { return fmt.Errorf("%w: %w", ErrNotSent, cause) }

func outcomeUnknown(cause error) error { return fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause) }

// send queues m under tid or, if waiter is not nil, under a new TID of Call's.
func (c *Conn) send(ctx context.Context, m *Message, tid uint64, kind sendKind, waiter *call) error {
	body := &msgr2.Body{Front: stack.Borrow(m.Front), Middle: stack.Borrow(m.Middle), Data: m.Data}
	size := body.Len()
	if size > c.policy.MaxMessage {
		return notSent(fmt.Errorf("%w: %d bytes, and Policy.MaxMessage is %d", ErrTooLarge, size, c.policy.MaxMessage))
	}
	if !c.secure.Load() {
		body.Sum()
	}
	cost := size + messageOverhead

	c.mu.Lock()
	if err := c.awaitRoomLocked(ctx, cost, kind); err != nil {
		c.mu.Unlock()
		return notSent(err)
	}
	if waiter != nil {
		tid = c.registerLocked(waiter)
	}
	c.state.Sent++
	header := msgr2.Header{
		Seq: c.state.Sent, TID: tid,
		Type: m.Type, Priority: m.Priority, Version: m.Version, CompatVersion: m.CompatVersion,
	}
	if c.lossless {
		kept := c.replay.Push()
		kept.header, kept.cost, kept.queued = header, cost, c.m.now()
		copyUpTo := 0
		if kept.queued-c.replay.At(0).queued >= lateAck {
			copyUpTo = smallPiece
		}
		kept.body.Retain(body, &c.m.pools.memory, copyUpTo)
		c.unackedBytes += cost
		body = &kept.body
	}
	l := c.link
	if l == nil {
		c.redialIfDueLocked()
		c.mu.Unlock()
		return nil
	}
	l.queueLocked(&header, body)
	l.dispatchAndUnlock()
	return nil
}

// sendLevelLocked is what counts against Policy.SendBytes. A lossless message
// is also unwritten at first, but a peer could acknowledge what it never read.
func (c *Conn) sendLevelLocked() int {
	if c.link == nil {
		return c.unackedBytes
	}
	return max(c.unackedBytes, c.link.unwritten)
}

func (c *Conn) awaitRoomLocked(ctx context.Context, cost int, kind sendKind) error {
	for waited := false; ; waited = true {
		if err := c.refusalLocked(ctx); err != nil {
			return err
		}
		var retry <-chan struct{}
		level, limit := c.sendLevelLocked(), c.policy.SendBytes
		if level < limit || level < overdraft*limit && (kind == sendReply || handlerOf(ctx) != nil) {
			if retry = c.sendAccount.cover(&c.m.sendBudget, level+cost); retry == nil {
				return nil
			}
		}
		if !waited {
			c.m.counters.sendWaits.Inc()
		}
		c.startWriterLocked()
		if err := c.waitLocked(ctx, retry); err != nil {
			return err
		}
	}
}

// settleSendLocked follows a fall in the send level.
func (c *Conn) settleSendLocked() {
	c.sendAccount.trim(&c.m.sendBudget, c.sendLevelLocked())
	c.notifyLocked()
}

// ackLocked forgets the messages up to seq.
func (c *Conn) ackLocked(seq uint64) {
	if !c.lossless {
		return
	}
	freed := c.state.Ack(seq)
	if freed == 0 {
		return
	}
	timed := c.ackSampler.next(c.m)
	if timed.picked() {
		c.m.counters.ackWait.Observe(timed.start - c.replay.At(0).queued)
	}
	for range freed {
		c.dropOldestLocked()
	}
	c.settleSendLocked()
	if timed.picked() {
		c.m.counters.handleAck.Observe(c.m.now() - timed.start)
	}
}

func (c *Conn) dropOldestLocked() {
	oldest := c.replay.Pop()
	oldest.body.Release()
	c.unackedBytes -= oldest.cost
}

// deliveredLocked returns the last message that we need no longer worry about.
func (c *Conn) deliveredLocked() uint64 {
	if c.lossless {
		return c.state.Acked
	}
	return c.written
}

// Flush waits until the peer has acknowledged all messages queued so far or,
// on a lossy Conn, until the socket has taken them.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for last := c.state.Sent; c.deliveredLocked() < last; {
		c.startWriterLocked()
		if err := c.waitLocked(ctx, nil); err != nil {
			return outcomeUnknown(err)
		}
	}
	return nil
}
