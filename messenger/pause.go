package messenger

import "github.com/asyncmsgr/msgr/messenger/internal/link"

// pay charges so many bytes of the frame under way, for a peer that has no
// windows: Ceph, or the first release. Such a peer sends whatever it has, so the
// only way to hold it back is to pause here. ack is the frame's, if that is checked.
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
