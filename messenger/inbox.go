package messenger

import "time"

// An inbox holds what arrives while the Handler is busy. The reader pauses
// when the bytes that wait reach Policy.RecvBytes.
type inbox struct {
	first, last *arrival
	messages    int
	bytes       int // with the large messages being read or handled
	handling    int // the part of bytes that the Handler has

	busy   bool  // a goroutine has the handling role
	inline *link // the link whose reader that is, until it passes the reading on

	handled   uint64
	since     time.Duration // when the present call began; 0 if inline
	onMessage bool          // not on an event
	current   uint16        // the type of its message
}

// waiting leaves out the message being handled, or the Handler of a large one
// could never get the reply to a Call.
func (b *inbox) waiting() int { return b.bytes - b.handling }

// handleAndUnlock runs the Handler on the reader's goroutine, since a hop to
// another would double the round trip. If it blocks or runs long, a new
// goroutine goes on reading, and this one stays to empty the inbox.
func (l *link) handleAndUnlock(a *arrival, more bool) (stillReader bool) {
	c := l.c
	c.inbox.busy, c.inbox.inline, l.moreToRead = true, l, more
	c.watchLocked(!l.inBatch)
	l.inBatch = true
	c.handleLocked(a)

	if stillReader = c.inbox.inline != nil; stillReader {
		c.inbox.busy, c.inbox.inline = false, nil
	} else {
		c.drainLocked()
	}
	c.mu.Unlock()
	return stillReader
}

func (c *Conn) passReading() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.passReadingLocked()
}

// passReadingLocked starts a new reader if the present one is in the Handler.
// The role's count in Messenger.tasks goes with it.
func (c *Conn) passReadingLocked() {
	l := c.inbox.inline
	if l == nil {
		return
	}
	c.inbox.inline, c.inbox.since, l.inBatch = nil, c.m.now(), false
	c.m.counters.handoffs.Inc()
	go l.read()
}

// handleLocked unlocks while it gives a to the application, and releases a.
func (c *Conn) handleLocked(a *arrival) {
	m, returned := c.m, false
	defer func() {
		if !returned {
			c.abandonHandling(a)
		}
	}()
	if c.inbox.handling = a.cost; a.cost != 0 {
		c.resumeIfRoomLocked()
	}
	if a.event != 0 {
		c.mu.Unlock()
		m.options.OnEvent(c.handlerCtx, c, a.event)
	} else {
		c.inbox.onMessage, c.inbox.current = true, a.Type
		timed := c.handlerSampler.next(m)
		c.mu.Unlock()
		m.options.Handler(c.handlerCtx, c, &a.Message)
		if timed.picked() {
			m.counters.timeHandler(timed, a.queued, m.now())
		}
	}
	returned = true
	a.release()
	c.mu.Lock()
	c.handledLocked()
}

func (c *Conn) handledLocked() {
	cost := c.inbox.handling
	c.inbox.handled++
	c.inbox.since, c.inbox.onMessage, c.inbox.current, c.inbox.handling = 0, false, 0, 0
	c.freeRecvLocked(cost)
}

// abandonHandling runs on a goroutine that is panicking or exiting in the
// application's code. To go on with the next message would leave a gap.
func (c *Conn) abandonHandling(a *arrival) {
	c.mu.Lock()
	c.dropInboxLocked()
	c.endLocked(errHandlerExited)
	c.handledLocked()
	c.mu.Unlock()
	a.release()
	go c.drain()
}

// drain has the handling role until the inbox is empty.
func (c *Conn) drain() {
	c.mu.Lock()
	c.drainLocked()
	c.mu.Unlock() // not deferred: the application's code runs unlocked, and may never return
}

func (c *Conn) drainLocked() {
	for c.inbox.first != nil {
		c.inbox.since = c.m.now()
		c.handleLocked(c.popLocked())
	}
	c.inbox.busy = false
	c.settleLocked()
}

func (c *Conn) pushLocked(a *arrival) {
	box := &c.inbox
	a.queued = c.m.now()
	if box.last == nil {
		box.first = a
	} else {
		box.last.next = a
	}
	box.last = a
	if a.event == 0 {
		box.messages++
		c.m.counters.inboxPeak.Observe(c.m.counters.inboxMessages.Add(1))
	}
}

func (c *Conn) popLocked() *arrival {
	box := &c.inbox
	a := box.first
	if box.first, a.next = a.next, nil; box.first == nil {
		box.last = nil
	}
	if a.event == 0 {
		box.messages--
		c.m.counters.inboxMessages.Add(-1)
	}
	return a
}

func (c *Conn) freeRecvLocked(cost int) {
	if cost == 0 {
		return
	}
	c.inbox.bytes -= cost
	c.recvAccount.trim(&c.m.recvBudget, c.inbox.bytes)
	c.resumeIfRoomLocked()
}

func (c *Conn) resumeIfRoomLocked() {
	// Waking the reader for each message would cost more than the message.
	if limit := c.policy.RecvBytes; c.inbox.waiting() <= limit-limit/8 {
		c.resumeReadingLocked()
	}
}

// postEventLocked must not be called while a reader is in the Handler.
func (c *Conn) postEventLocked(e Event) {
	if c.m.options.OnEvent == nil || c.inbox.last != nil && c.inbox.last.event == e {
		return
	}
	a := c.m.pools.newArrival()
	a.event = e
	c.pushLocked(a)
	if !c.inbox.busy {
		c.inbox.busy = true
		go c.drain()
	}
}

// dropInboxLocked forgets the waiting messages, and keeps the events.
func (c *Conn) dropInboxLocked() {
	var events []*arrival
	for c.inbox.first != nil {
		a := c.popLocked()
		if a.event != 0 {
			events = append(events, a)
			continue
		}
		c.m.counters.dropped.Inc()
		c.freeRecvLocked(a.cost)
		a.release()
	}
	for _, a := range events {
		c.pushLocked(a)
	}
}
