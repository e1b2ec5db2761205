package messenger

import (
	"cmp"
	"context"

	"github.com/asyncmsgr/msgr/internal/queue"
	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
)

// awaitRoom waits until room is set aside for s.
func (c *Conn) awaitRoom(ctx context.Context, s *sending) error {
	w, ok := c.m.pools.waiters.Get().(*flow.Waiter)
	if !ok {
		w = &flow.Waiter{Done: make(chan struct{}, 1)}
	}
	defer c.m.pools.waiters.Put(w)
	handler, gate := handlerOf(ctx), c.out.Gate(s.Lane)
	w.Request, w.Admitted = c.requestFor(s, s.isReply || handler != nil), false

	var fx effects
	c.mu.Lock()
	err := c.refusalLocked(s.Lane)
	if err == nil && s.Lane == flow.Requests {
		c.deepenLocked(handler)
	}
	if err == nil {
		gate.Join(w)
	}
	c.settleLocked(&fx)
	waits := err == nil && !w.Admitted
	// Where there are windows, room for the reply to a call does not depend on the peer's Handler.
	byHandler := (handler == c || s.isReply && c.in.Handles(s.Header.TID)) && (s.Lane == flow.Requests || !c.windows)
	if waits {
		c.worker.counters.sendWaits.Inc()
		c.beginWaitLocked(handler, byHandler)
	}
	c.mu.Unlock()
	c.apply(&fx)
	if waits {
		ended := c.await(ctx, handler, w.Done)
		fx = effects{}
		c.mu.Lock()
		c.endWaitLocked(handler, byHandler)
		if err = cmp.Or(c.refusalLocked(s.Lane), ended); err != nil {
			gate.Cancel(w)
			c.settleLocked(&fx)
		}
		c.mu.Unlock()
		c.apply(&fx)
	}
	select {
	case <-w.Done:
	default:
	}
	return err
}

// await returns nil when done is ready, or why ctx has ended.
func (c *Conn) await(ctx context.Context, handler *Conn, done <-chan struct{}) error {
	if handler != nil && handler != c {
		handler.passReading()
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return waitError(ctx)
	}
}

func (c *Conn) beginWaitLocked(handler *Conn, byHandler bool) {
	c.countSenderLocked(handler, 1)
	if c.waits.all++; byHandler {
		c.waits.byHandler++
		c.stretchLocked()
	}
	// The waiter may be the reader itself, under a context of its own making.
	c.passReadingLocked()
}

func (c *Conn) endWaitLocked(handler *Conn, byHandler bool) {
	c.countSenderLocked(handler, -1)
	if c.waits.all--; byHandler {
		c.waits.byHandler--
		c.stretchLocked()
	}
}

// deepenLocked records that a Handler is about to wait on this Conn, by raising the Conn's
// depth above that of the Handler's. Both ends then let its messages past a full budget,
// which the Handler's own request may be filling; see flow's type pass. The patrol resets
// the depth when nothing waits.
func (c *Conn) deepenLocked(handler *Conn) {
	if handler == nil {
		return
	}
	gate := c.out.Gate(flow.Requests)
	if depth := uint8(min(handler.peerDepth.Load()+1, flow.MostDepth)); depth > gate.Depth() {
		c.setDepthLocked(depth)
	}
}

func (c *Conn) setDepthLocked(depth uint8) {
	if c.out.Gate(flow.Requests).SetDepth(depth); c.link != nil && c.windows {
		c.link.OwesUpdate = true
	}
}

// handlerWaitsLocked reports whether this Conn's Handler waits for this Conn's peer.
func (c *Conn) handlerWaitsLocked() bool { return c.waits.byHandler > 0 || c.in.Calls.ByHandler() > 0 }

// stretchLocked enlarges the receive window while the Handler waits on a peer without
// windows. The reply or ack that it needs may be behind unread requests.
func (c *Conn) stretchLocked() {
	if c.windows {
		return
	}
	c.in.Window(flow.Requests).Stretch(c.handlerWaitsLocked())
	if l := c.link; l != nil && l.Paused {
		l.Wake()
	}
}

// A flush is one wait in Flush.
type flush struct {
	mark      outbox.Mark
	delivered bool
	done      chan struct{} // closed when it leaves the list
	place     queue.Node[flush]
}

// Flush blocks until the peer has acknowledged every message queued so far. That means
// received, not handled. On a lossy Conn it waits only until they are written to the
// socket.
//
// If ctx or the Conn ends first, the error matches [ErrOutcomeUnknown]. Cancelling ctx
// does not withdraw the messages.
func (c *Conn) Flush(ctx context.Context) error {
	handler, f := handlerOf(ctx), &flush{done: make(chan struct{})}
	var fx effects
	c.mu.Lock()
	f.mark = c.out.Mark()
	delivered := c.out.Delivered(f.mark)
	if !delivered {
		c.flushes.Push(&f.place, f, 0)
		c.deepenLocked(handler)
		c.beginWaitLocked(handler, handler == c)
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	if delivered {
		return nil
	}
	c.apply(&fx)
	ended := c.await(ctx, handler, f.done)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.endWaitLocked(handler, handler == c); f.place.Listed() {
		c.flushes.Remove(&f.place)
	}
	if f.delivered {
		return nil
	}
	return outcomeUnknown(cmp.Or(c.err, ended))
}

// serveFlushesLocked wakes the Flushes that are over. They end in the order that they began.
func (c *Conn) serveFlushesLocked() {
	for f := c.flushes.First(); f != nil; f = c.flushes.First() {
		if f.delivered = c.out.Delivered(f.mark); !f.delivered && c.err == nil {
			return
		}
		c.flushes.Remove(&f.place)
		close(f.done)
	}
}
