package messenger

import (
	"context"
	"errors"
	"fmt"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// msgr2 does not mark replies, so each end of a Conn takes its calls' TIDs from its own
// range. An incoming TID in our range is then a reply.
const (
	callBit     = 1 << 63
	acceptorBit = 1 << 62
)

func (c *Conn) callRange() uint64 {
	if c.peer.Dialed {
		return callBit
	}
	return callBit | acceptorBit
}

func (c *Conn) isOurCall(tid uint64) bool { return tid&(callBit|acceptorBit) == c.callRange() }

// laneOf returns the lane of a message that arrives.
func (c *Conn) laneOf(tid uint64) flow.Lane {
	if c.isOurCall(tid) {
		return flow.Replies
	}
	return flow.Requests
}

// Call sends req and waits for the peer to answer it with [Conn.Reply]. The caller must
// release the returned Message. Call chooses the TID, and ignores req.TID. Ownership of
// req is as for [Conn.Send].
//
// Any number of calls may be open at once. A reply goes straight to its caller, ahead of
// messages that wait for the Handler. On a lossless Conn, a call survives reconnects.
//
// Call has no timeout of its own. If ctx ends before req has started to leave, req is
// withdrawn and the error matches [ErrNotSent]. If it ends later, the error matches
// [ErrOutcomeUnknown]: the peer is not told, and its reply is dropped.
func (c *Conn) Call(ctx context.Context, req *Message) (*Message, error) {
	return c.call(ctx, req, nil)
}

// A caller is what one Call needs, pooled as a whole.
type caller struct {
	call    inbox.Call
	replies slab
}

func (c *Conn) call(ctx context.Context, req *Message, into *stack.Buffer) (*Message, error) {
	own, ok := c.m.pools.calls.Get().(*caller)
	if !ok {
		own = &caller{call: inbox.Call{Done: make(chan struct{}, 1)}}
	}
	call := &own.call
	if into != nil {
		call.Into = *into
	}
	defer func() {
		call.Into, call.Reply, call.Err, call.For = stack.Buffer{}, nil, nil, nil
		c.m.pools.calls.Put(own)
	}()
	handler := handlerOf(ctx)
	call.Type, call.Began = req.Type, c.m.clock.Now()
	if call.ByHandler = handler == c; handler != nil {
		call.For = (*endpoint)(handler)
		handler.passReading()
	}
	s := sending{call: call, caller: handler}
	s.draft(req, 0)
	if err := c.send(ctx, &s); err != nil {
		return nil, err
	}

	if s.reads == nil || !c.readReply(s.reads, call) {
		c.awaitReply(ctx, call)
	}
	if c.noteCall(call); call.Err != nil {
		return nil, call.Err
	}
	if err := c.openReply(call.Reply, into); err != nil {
		call.Reply.Release()
		return nil, outcomeUnknown(err)
	}
	m := own.replies.next()
	m.show(call.Reply, c, callReply)
	return m, nil
}

func (c *Conn) openReply(reply *inbox.Arrival, into *stack.Buffer) error {
	if reply.Header.Flags&msgr2.ReplyTooLarge != 0 {
		return fmt.Errorf("%w: the peer's reply is over our Policy.MaxMessage of %d", ErrTooLarge, c.policy.MaxMessage)
	}
	if into == nil {
		c.openMessage(reply)
	} else if size := reply.OpenInto(*into); size > into.Len() {
		return fmt.Errorf("%w: the reply has %d bytes of Data, and CallInto was given room for %d", ErrTooLarge, size, into.Len())
	}
	return nil
}

func (c *Conn) awaitReply(ctx context.Context, call *inbox.Call) {
	if done := ctx.Done(); done != nil {
		select {
		case <-call.Done:
			return
		case <-done:
			c.abandon(call, waitError(ctx))
		}
	}
	<-call.Done
}

func (c *Conn) openCallLocked(call *inbox.Call) {
	call.Timed = c.sampler.call.Next(&c.m.clock)
	if c.in.Calls.Open(call, c.callRange()); call.ByHandler {
		c.stretchLocked()
	}
}

// takeCallLocked removes the open call with this TID, if any. The caller must then give it
// a reply or an error.
func (c *Conn) takeCallLocked(tid uint64) *inbox.Call {
	call := c.in.Calls.Take(tid)
	if call != nil && call.ByHandler {
		c.stretchLocked()
	}
	return call
}

// abandon fails call, unless its outcome is already on the way.
func (c *Conn) abandon(call *inbox.Call, cause error) {
	var fx effects
	c.mu.Lock()
	if c.in.Calls.Has(call) {
		if errors.Is(cause, context.DeadlineExceeded) {
			c.in.Calls.Timeouts++
			c.worker.counters.callTimeouts.Inc()
		}
		c.failCallLocked(call, cause, c.out.Withdraw(&call.Ticket))
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.apply(&fx)
}

func (c *Conn) failCallLocked(call *inbox.Call, cause error, unsent bool) {
	c.takeCallLocked(call.TID)
	if call.Err = outcomeUnknown(cause); unsent {
		call.Err = notSent(cause)
	}
	if !call.Written {
		call.Done <- struct{}{} // never waits
	} else if l := c.link; l != nil && l.Landing == call {
		go l.Interrupt() // an earlier socket is being closed anyway
	}
}

// failCallsLocked fails the calls of a Conn that has ended. A goodbye says
// exactly which frames the peer took, so a call after those is known not to have run.
func (c *Conn) failCallsLocked() {
	l := c.link
	peerDone := l != nil && l.PeerDone
	for call := range c.in.Calls.All() {
		unfinished := call.Seq == 0 && (l == nil || peerDone)
		if c.out.Withdraw(&call.Ticket) || unfinished || peerDone && call.Seq > c.out.Acked() {
			c.failCallLocked(call, c.refusalLocked(flow.Requests), true)
		} else {
			c.failCallLocked(call, c.err, false)
		}
	}
}
