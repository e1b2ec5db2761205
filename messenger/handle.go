package messenger

import (
	"cmp"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
)

// handleInline runs the Handler on the reader's goroutine, since a hop to
// another would double the round trip. If it blocks or runs long, a new
// goroutine goes on reading, and this one stays to empty the inbox.
func (c *Conn) handleInline(l *link.Link, a *inbox.Arrival, timed clock.Sample) turn {
	if c.handle(a); c.task != nil {
		if timed.Picked() {
			c.noteHandled(a, timed, timed.Start)
		}
		return c.runTask(l, a)
	}
	c.mu.Lock()
	reads := c.inline != nil
	if reads {
		c.in.End()
		c.in.Busy, c.inline = false, nil
	}
	c.mu.Unlock()
	if timed.Picked() || !reads {
		c.noteHandled(a, timed, cmp.Or(timed.Start, a.At))
	}
	if reads {
		l.Reader.Spare = a
		return stillReader
	}
	a.Release()
	c.handleWaiting()
	return passedOn
}

// handleWaiting holds the handling role, and runs the Handler until the inbox is empty.
func (c *Conn) handleWaiting() {
	for {
		var fx effects
		var timed clock.Sample
		c.mu.Lock()
		c.in.End()
		a, began := c.in.Pop(), c.m.clock.Now()
		if c.in.Busy = a != nil; a != nil {
			c.in.Begin(a, began)
		}
		if a != nil && a.Event == 0 {
			c.worker.counters.inboxMessages.Add(-1)
			timed = c.sampler.handler.Next(&c.m.clock)
		}
		c.settleAndWriteLocked(&fx)
		c.mu.Unlock()
		if c.apply(&fx); a == nil {
			return
		}
		if c.handle(a); a.Event == 0 {
			c.noteHandled(a, timed, began)
		}
		a.Release()
		c.startTask()
	}
}

// handle gives a to the application, and empties it.
func (c *Conn) handle(a *inbox.Arrival) {
	m, returned := c.m, false
	if c.handled == nil {
		c.handled = new(Message)
	}
	defer func() {
		c.handled.hide()
		if a.Empty(); !returned {
			c.abandonHandling()
		}
	}()
	// Nobody waits for the answer to a call on a Conn that has ended.
	ctx := c.contexts.work
	if a.Header.TID&callBit != 0 || Event(a.Event) >= Reset {
		ctx = c.contexts.brief
	}
	if a.Event != 0 {
		m.options.OnEvent(ctx, c, Event(a.Event))
	} else {
		c.openMessage(a)
		c.handled.show(a, c, forHandler)
		m.options.Handler(ctx, c, c.handled)
	}
	returned = true
}

func (c *Conn) openMessage(a *inbox.Arrival) {
	if a.Open(); c.policy.AlignData {
		a.Align()
	}
}

// abandonHandling runs on a goroutine that is panicking or exiting in the
// application's code. To go on with the next message would leave a gap.
func (c *Conn) abandonHandling() {
	c.close(errHandlerExited, linger)
	go c.handleWaiting()
}

func (c *Conn) passReading() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.passReadingLocked()
}

// passReadingLocked starts a new reader goroutine if the current reader is busy in the
// Handler, or is a caller (see lone.go). The new one inherits the role's count in
// Messenger.tasks.
func (c *Conn) passReadingLocked() {
	l := c.inline
	if l == nil {
		if c.link != nil {
			c.reclaimReadingLocked(c.link)
		}
		return
	}
	if c.inline, l.InBatch, c.passes = nil, false, c.passes+1; c.in.Busy {
		c.in.Current.Since = c.m.clock.Now()
	}
	c.worker.counters.handoffs.Inc()
	go c.read(l)
}

// postEventLocked must not be called while a reader is in the Handler.
func (c *Conn) postEventLocked(e Event) {
	if c.m.options.OnEvent == nil || c.in.EndsWith(int(e)) {
		return
	}
	c.in.PushEvent(c.m.pools.arrivals.Event(int(e), c.m.clock.Now()), e == Accepted)
	c.startHandlerLocked()
}

func (c *Conn) startHandlerLocked() {
	if !c.in.Busy {
		c.in.Busy = true
		go c.handleWaiting()
	}
}

func (c *Conn) dropWaitingLocked() {
	if n := c.in.DropWaiting(); n > 0 {
		c.m.counters.dropped.Add(uint64(n))
		c.worker.counters.inboxMessages.Add(-int64(n))
	}
}
