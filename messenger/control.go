package messenger

import (
	"fmt"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

// control handles the control frame just decoded. It does not settle: the reader does that
// at the end of its batch.
func (c *Conn) control(l *link.Link) error {
	frame := &l.Reader.Frame
	n, err := msgr2.ParseNumber(frame.Tag, frame.Payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link != l {
		return errNotReading
	}
	switch tag := frame.Tag; {
	case tag == msgr2.TagAck:
		c.ackLocked(n)
	case tag == msgr2.TagUpdate && c.windows:
		err = c.updateLocked(l, frame.Payload)
	case tag == msgr2.TagStory && c.windows:
		err = c.hearLocked(frame.Payload)
	case tag == msgr2.TagKeepalive:
		// An echo acknowledges everything before it, so send none once we discard messages.
		if l.Reader.Quiet, l.Carried = true, true; c.err == nil && !c.parting.skipped {
			l.Echo(n)
		}
		return nil
	case tag == msgr2.TagKeepaliveAck:
		l.Reader.Quiet = true
		if read := l.Echoed(n); !c.lossless {
			c.ackLocked(read)
		}
	case tag == msgr2.TagKeyProof && c.windows:
		return c.credential.Take(frame.Payload)
	case tag == msgr2.TagGoodbye && l.Extended:
		l.PeerDone = true
		c.ackLocked(n)
		c.endLocked(goodbyeCause(frame.Payload[8:]))
		c.out.Halt()
	default:
		return fmt.Errorf("%w: tag %d in an open session", msgr2.ErrMalformed, tag)
	}
	l.Answers, l.Carried = l.Answers+1, l.Carried || frame.Tag != msgr2.TagUpdate // every new socket gets an update, so that proves nothing
	return err
}

func (c *Conn) updateLocked(l *link.Link, payload []byte) error {
	u, err := msgr2.ParseUpdate(payload)
	if err != nil {
		return err
	}
	c.ackLocked(u.Received)
	for lane := range flow.Lane(flow.Lanes) {
		c.out.Credit(lane).Raise(u.Granted[lane])
		forfeited, ok := c.in.Window(lane).Forfeit(u.Forfeited[lane])
		if !ok && c.err == nil {
			return fmt.Errorf("%w: it gives back more credit than it had", msgr2.ErrMalformed)
		}
		l.Reader.Quiet = l.Reader.Quiet || forfeited
	}
	c.in.Window(flow.Requests).SetDepth(u.Depth)
	c.peerDepth.Store(uint32(min(u.Depth, flow.MostDepth)))
	c.waits.peers, c.parting.peerFinished = u.HandlerWaits, u.Finished
	if u.Draining && !c.parting.peerDraining && c.err == nil {
		c.peerDrainsLocked()
	}
	return nil
}

// ackLocked handles an acknowledgement of all frames up to seq.
func (c *Conn) ackLocked(seq uint64) {
	if !c.lossless {
		c.out.Ack(seq)
	} else if seq > c.out.Acked() {
		c.ackKeptLocked(seq)
	}
}

func (c *Conn) ackKeptLocked(seq uint64) {
	m := c.m
	timed := c.sampler.ack.Next(&m.clock)
	now, before := timed.Start, c.out.Stats()
	if !timed.Picked() && c.link != nil {
		now = c.link.Reader.FilledAt()
	}
	if c.out.Ack(seq); c.out.Stats().Messages >= before.Messages {
		return
	}
	if observe(&c.worker.counters.ackWait, timed, now-before.Oldest); timed.Picked() {
		c.worker.counters.handleAck.Observe(m.clock.Now() - timed.Start)
	}
}
