package messenger

import "github.com/asyncmsgr/msgr/messenger/internal/link"

// pay charges the first upTo bytes of the current frame to the receive window, and blocks
// until they fit. It is for peers without windows (Ceph and the first release), which can
// be slowed only by not reading. ack is the frame's acknowledgement, or 0 if the frame is
// not verified yet.
func (c *Conn) pay(l *link.Link, upTo int, ack uint64) error {
	r := &l.Reader
	for {
		var fx effects
		c.mu.Lock()
		current := c.link == l
		if current {
			c.ackLocked(ack)
		}
		// An ended Conn discards a small frame, and may find a goodbye behind it.
		stops := !current || c.err != nil && r.Missing() > 0 && r.Large
		l.Paused = current && c.err == nil && !c.in.Charge(&l.Bill, c.laneOf(r.Frame.Header.TID), r.BodySize(), upTo)
		paused := l.Paused
		if paused {
			l.Pause()
			c.settleLocked(&fx)
		}
		c.mu.Unlock()
		if c.apply(&fx); stops {
			return errNotReading
		} else if !paused {
			return nil
		}
		<-l.Resume
	}
}
