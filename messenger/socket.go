package messenger

import (
	"errors"
	"fmt"
	"io"

	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
)

// attachLocked makes l the Conn's socket, and replays the frames that the peer lacks.
func (c *Conn) attachLocked(a *connect.Attachment, l *link.Link) {
	m, resumed := c.m, c.remoteAddr != nil
	if c.link != nil {
		c.dropLinkLocked(nil)
	}
	l.Writer = func() { c.writeAll(l) }
	c.link, c.remoteAddr, c.credential = l, l.Remote, a.Shaken.Credential
	c.secure.Store(l.Secure())
	c.sumsData.Store(l.SumsData())
	c.health.Restart(m.clock.Now())
	c.ackLocked(a.PeerHas)
	c.out.Rewind()
	if a.Answer != nil {
		l.StageControl(a.Answer.Tag, a.Answer.Payload)
	}
	l.OwesUpdate = c.windows && (resumed || c.parting.draining)
	if resumed {
		c.health.Reconnects++
		m.counters.reconnects.Inc()
		m.counters.replayed.Add(uint64(c.out.Stats().Messages))
		c.postEventLocked(Reconnected)
	} else if !c.peer.Dialed {
		c.postEventLocked(Accepted)
	}
	// Not on the handshake's goroutine, whose stack has grown too large to keep while idle.
	m.tasks.Add(1)
	go c.awaitInput(l)
	c.reviewKeyLocked()
}

// dropLinkLocked detaches the socket and closes it in the background. It logs fault,
// unless that is nil.
func (c *Conn) dropLinkLocked(fault error) {
	m, l := c.m, c.link
	c.passReadingLocked()
	l.Wake()
	c.link = nil
	unwritten := l.Abandon()
	m.tasks.Go(func() {
		l.Socket.Close()
		for _, b := range unwritten {
			m.pools.links.Recycle(b)
		}
		if fault != nil {
			m.warn("fault", "connection fault", "peer", l.Remote.String(), "name", c.peer.String(), "lossless", c.lossless, "error", fault)
		}
	})
}

// failLocked gives up on a socket. A lossy Conn ends with it.
func (c *Conn) failLocked(l *link.Link, cause error) {
	switch {
	case c.link != l:
	case c.err != nil:
		c.dropLinkLocked(nil)
	case !c.lossless && !l.Extended && errors.Is(cause, io.EOF): // Ceph has no other way to say it
		c.dropLinkLocked(nil)
		c.endLocked(ErrPeerClosed)
	default:
		if l.Extended && errors.Is(cause, io.EOF) {
			cause = fmt.Errorf("the peer hung up without a goodbye, so it may have crashed: %w", io.ErrUnexpectedEOF)
		}
		c.m.counters.faults.Inc()
		c.m.incidents.Add(kindFault, l.Remote.String(), c.peer.String(), cause.Error())
		c.dropLinkLocked(cause)
		c.health.Lost = c.m.clock.Now()
		c.health.NoteFault(cause, c.health.Lost)
		if !c.lossless {
			c.endLocked(fmt.Errorf("the socket failed: %w", cause))
			return
		}
		if l.Carried || l.Messages > 0 {
			c.carried++
		}
		c.syncSession()
	}
}

// syncSession tells the session of a change. The session's lock comes before
// ours, so that takes another goroutine.
func (c *Conn) syncSession() {
	if c.lossless {
		c.m.tasks.Go(c.session.Sync)
	}
}
