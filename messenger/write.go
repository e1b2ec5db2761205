package messenger

import (
	"cmp"
	"runtime"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// hasOutputLocked reports whether l's writer could take a batch.
func (c *Conn) hasOutputLocked(l *link.Link) bool {
	return c.link == l && l.WriteErr == nil && (l.HasOutput(c.in.Received) || !c.out.Idle() && c.out.Ready())
}

// takeWritingLocked gives the caller the writing role, if that is free and there is something to write.
func (c *Conn) takeWritingLocked(fx *effects) {
	switch l := c.link; {
	case l == nil || l.Writing:
	case l.InFlight != nil:
		c.startWriterLocked()
	case c.hasOutputLocked(l):
		l.Writing, fx.write, fx.batch = true, l, c.takeBatchLocked(l)
	}
}

// startWriterLocked gives the role to a new goroutine, which may wait for the socket.
func (c *Conn) startWriterLocked() {
	if l := c.link; l != nil && !l.Writing && (l.InFlight != nil || c.hasOutputLocked(l)) {
		l.Writing = true
		c.m.tasks.Add(1)
		go l.Writer()
	}
}

func (c *Conn) takeBatchLocked(l *link.Link) *link.Batch {
	if l.OwesUpdate {
		l.StageUpdate(&msgr2.Update{
			Received:  c.in.Received,
			Granted:   [...]uint64{c.in.Window(flow.Requests).Granted(), c.in.Window(flow.Replies).Granted()},
			Forfeited: [...]uint64{c.out.Credit(flow.Requests).Forfeited(), c.out.Credit(flow.Replies).Forfeited()},
			Depth:     c.out.Gate(flow.Requests).Depth(),
			Draining:  c.parting.draining, Finished: c.parting.finished, HandlerWaits: c.waits.told,
		})
	}
	b := l.Take(&c.out, c.in.Received)
	if len(b.Frames) > 0 && !b.Queued.Picked() {
		b.Queued = c.sampler.queue.Next(&c.m.clock)
		b.Queued.Start = b.Since
	}
	b.Timed = c.sampler.write.Next(&c.m.clock)
	return b
}

// writeOnce writes what the socket takes at once, and leaves the rest to a goroutine.
func (c *Conn) writeOnce(l *link.Link, b *link.Batch) {
	result := c.offer(l, b)
	var fx effects
	c.mu.Lock()
	c.wroteLocked(l, b, result, &fx)
	l.Writing = false
	if readerSettles := l.InBatch && c.link == l && !result.Framed && result.Left == 0 && c.out.Idle(); !readerSettles {
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.apply(&fx)
}

// writeAll is the writer goroutine. It holds the writing role until there is nothing left to write.
func (c *Conn) writeAll(l *link.Link) {
	defer c.m.tasks.Done()
	runtime.Gosched() // let the other senders of a burst add theirs
	var b *link.Batch
	var result link.Result
	for {
		var fx effects
		c.mu.Lock()
		if b != nil {
			c.wroteLocked(l, b, result, &fx)
		}
		l.Writing = false
		c.advanceLocked(&fx)
		if b = l.InFlight; b != nil {
			l.Blocked = true
		} else if c.hasOutputLocked(l) {
			b = c.takeBatchLocked(l)
		}
		blocked := l.Blocked
		l.Writing = b != nil
		c.startWriterLocked() // for a link that has replaced l
		c.mu.Unlock()
		switch c.apply(&fx); {
		case b == nil:
			return
		case blocked:
			result = l.Continue(b)
		default:
			result = c.offer(l, b)
		}
	}
}

func (c *Conn) offer(l *link.Link, b *link.Batch) link.Result {
	result := l.Offer(b)
	if b.Timed.Picked() {
		c.worker.counters.sendTime.Add(b.Timed.Estimate(result.At))
	}
	return result
}

func (c *Conn) wroteLocked(l *link.Link, b *link.Batch, result link.Result, fx *effects) {
	m := c.m
	if result.Framed {
		c.out.EndReading()
	}
	if result.Left > 0 && c.link != l {
		result.Err = errNotReading
	}
	if !l.Wrote(result) {
		b.Since = cmp.Or(b.Since, result.At)
		return
	}
	fx.spent = b
	if result.Err != nil {
		// The reader fails the link, once it has read what the peer left us.
		if c.err != nil {
			c.failLocked(l, result.Err)
		}
		return
	}
	c.out.Wrote(b.LastSeq)
	c.out.Gate(flow.Requests).Leave(b.Room[flow.Requests])
	c.out.Gate(flow.Replies).Leave(b.Room[flow.Replies])
	c.worker.counters.countSent(b.Messages, b.MessageBytes, l.Secure())
	if since := cmp.Or(b.Queued.Start, b.Since); since != 0 && b.MessageBytes > 0 {
		observe(&c.worker.counters.sendQueue, b.Queued, m.clock.Now()-since)
	}
}
