package messenger

import (
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/outbox"
)

// effects is the work that a locked section leaves for after unlocking. Every entry point
// of a Conn has one shape:
//
//	var fx effects
//	c.mu.Lock()
//	... change the parts ...
//	c.settleLocked(&fx)
//	c.mu.Unlock()
//	c.apply(&fx)
//
// settleLocked works from the state, not from what changed, so no path can forget to wake
// someone. Under the lock it only signals channels and starts goroutines. Whatever may
// block, take long or run the application's code goes into effects.
type effects struct {
	write *link.Link // the caller has its writing role, and a batch in flight
	batch *link.Batch

	spent   *link.Batch
	freed   outbox.Freed
	dropped []*inbox.Arrival
}

// settleLocked must follow any change to the Conn's parts. It wakes whoever can now
// proceed, and starts a writer goroutine if there is output.
func (c *Conn) settleLocked(fx *effects) {
	c.advanceLocked(fx)
	c.startWriterLocked()
}

// settleAndWriteLocked is settleLocked for a caller that can make one write itself, which saves a hop.
func (c *Conn) settleAndWriteLocked(fx *effects) {
	c.advanceLocked(fx)
	c.takeWritingLocked(fx)
}

func (c *Conn) advanceLocked(fx *effects) {
	if c.resting {
		c.wakeLocked()
	}
	if c.err != nil {
		c.windDownLocked()
	} else if c.parting.peerDraining {
		c.answerDrainLocked()
	}
	c.out.Serve()
	if !c.flushes.Empty() {
		c.serveFlushesLocked()
	}
	renewed := c.in.Renew()
	if l := c.link; l != nil {
		l.OwesUpdate = l.OwesUpdate || renewed && c.windows
		if l.Paused && c.in.Payable(&l.Bill) {
			l.Wake()
		}
		if holding := c.holdsBackLocked(l); holding != c.waits.holdingBack {
			if c.waits.holdingBack = holding; holding {
				c.worker.counters.recvWaits.Inc()
			}
		}
	}
	fx.freed, fx.dropped = c.out.TakeFreed(), c.in.TakeDropped()
}

// holdsBackLocked reports whether the peer must wait for room here.
func (c *Conn) holdsBackLocked(l *link.Link) bool {
	return l.Paused || c.windows && c.in.Closed()
}

// apply does what was left for after unlocking.
func (c *Conn) apply(fx *effects) {
	if fx.write != nil {
		c.writeOnce(fx.write, fx.batch)
	}
	if fx.spent != nil {
		c.m.pools.links.Recycle(fx.spent)
	}
	if !fx.freed.Empty() {
		fx.freed.Release()
	}
	for _, a := range fx.dropped {
		a.Release()
	}
}

// applyApart is apply for a goroutine that serves other Conns too. Releasing a buffer can
// run the application's code, so that is done on a new goroutine.
func (c *Conn) applyApart(fx *effects) {
	if !fx.freed.Empty() || fx.dropped != nil {
		apart := *fx
		go c.apply(&apart)
	}
}

// settle is for a change outside the Conn, such as memory that has come free.
func (c *Conn) settle() {
	var fx effects
	c.mu.Lock()
	c.settleAndWriteLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
}
