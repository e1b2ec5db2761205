package messenger

import "context"

// msgr2 does not mark replies, so each end of a Conn calls with TIDs of its own.
const (
	callBit     = 1 << 63
	acceptorBit = 1 << 62
)

// A call is one wait for a reply.
type call struct {
	tid     uint64
	handler *Conn         // whose Handler is calling, if any
	reply   chan *arrival // capacity 1; gets nil if the Conn ends
}

func (c *Conn) callRange() uint64 {
	if c.peer.Dialed {
		return callBit
	}
	return callBit | acceptorBit
}

func (c *Conn) isOurCall(tid uint64) bool { return tid&(callBit|acceptorBit) == c.callRange() }

// Call sends req under a TID of its own, and returns the first message that
// carries it, for the caller to release. That reply passes the messages that
// wait for the Handler. A reply that comes after ctx has ended is dropped.
func (c *Conn) Call(ctx context.Context, req *Message) (*Message, error) {
	waiter, ok := c.m.pools.calls.Get().(*call)
	if !ok {
		waiter = &call{reply: make(chan *arrival, 1)}
	}
	defer c.m.pools.calls.Put(waiter)
	if waiter.handler = handlerOf(ctx); waiter.handler != nil {
		waiter.handler.passReading()
	}
	if err := c.send(ctx, req, 0, sendPlain, waiter); err != nil {
		return nil, err
	}

	var reply *arrival
	if done := ctx.Done(); done == nil {
		reply = <-waiter.reply
	} else {
		select {
		case reply = <-waiter.reply:
		case <-done:
			if c.abandon(waiter) {
				return nil, outcomeUnknown(waitError(ctx))
			}
			reply = <-waiter.reply
		}
	}
	if reply == nil {
		return nil, outcomeUnknown(c.Err())
	}
	reply.owned = true
	return &reply.Message, nil
}

func (c *Conn) registerLocked(waiter *call) uint64 {
	if c.calls == nil {
		c.calls = make(map[uint64]*call)
	}
	c.lastCall++
	waiter.tid = c.callRange() | c.lastCall
	c.calls[waiter.tid] = waiter
	c.startWaitLocked(waiter.handler)
	return waiter.tid
}

// takeCallLocked ends the wait for tid. The caller owes the result a reply.
func (c *Conn) takeCallLocked(tid uint64) *call {
	waiter := c.calls[tid]
	if waiter != nil {
		delete(c.calls, tid)
		c.endWaitLocked(waiter.handler)
	}
	return waiter
}

// abandon reports false if the reply is already on its way to waiter.
func (c *Conn) abandon(waiter *call) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.takeCallLocked(waiter.tid) != nil
}

func (c *Conn) failCallsLocked() {
	for tid := range c.calls {
		c.takeCallLocked(tid).reply <- nil // never waits
	}
}
