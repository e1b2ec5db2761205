package messenger

import (
	"errors"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/flow"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
)

const (
	// linger is how long an ended Conn's socket may take to deliver what is queued.
	linger = 5 * time.Second

	// closeLinger replaces linger for Messenger.Close. It is also the extra time for the
	// goodbye once either has run out.
	closeLinger = 250 * time.Millisecond
)

// The reason byte of a goodbye frame.
const (
	goodbyeClosed = iota
	goodbyeTooLarge
	goodbyeStalled
	goodbyeMalformed
	goodbyeKeyRemoved
)

// endLocked ends the Conn. Its socket, if it has one, stays until windDownLocked is done with it.
func (c *Conn) endLocked(cause error) {
	if c.err != nil {
		return
	}
	c.err = closed(cause)
	c.m.counters.activeConns.Add(-1)
	c.noteEndLocked(cause)
	c.syncSession()
	c.contexts.cancel(c.err)
	if cause != ErrPeerClosed { //nolint:errorlint // a close for a reason wraps it
		c.contexts.endWork(c.err)
	}
	c.parting.end(c.err, c.m.clock.Now())
	c.serveFlushesLocked()
	c.failCallsLocked()
	c.out.Gate(flow.Requests).Dismiss()
	c.out.Gate(flow.Replies).Dismiss()
	c.in.Close()
	if l := c.link; l != nil {
		c.passReadingLocked()
		l.Wake()
		c.linger = time.AfterFunc(linger, c.cutLingerShort)
	}
	if errors.Is(cause, ErrPeerReset) {
		c.m.counters.resets.Inc()
		c.postEventLocked(Reset)
	}
	c.postEventLocked(Ended)
}

// windDownLocked takes an ended Conn a step further. Its socket writes what is
// queued and a goodbye, and reads until the peer's: closing with input unread
// would reset a TCP connection, and lose the last bytes written.
func (c *Conn) windDownLocked() {
	if l := c.link; l != nil && c.out.Idle() {
		if l.Extended && !l.SaidGoodbye {
			l.StageGoodbye(c.in.Received, goodbyeFor(c.err))
		}
		if written := !l.Writing && l.InFlight == nil && !c.hasOutputLocked(l); written && (l.PeerDone || !l.Extended) {
			c.dropLinkLocked(nil)
		}
	}
	if !c.workingLocked() {
		c.contexts.endWork(c.err)
	}
	if c.link != nil {
		return
	}
	if c.linger != nil {
		c.linger.Stop()
	}
	c.out.Close()
	if !c.in.Busy && c.contexts.work.Err() != nil {
		c.m.forget(c)
	}
}

// workingLocked reports whether the application still has messages of this Conn.
func (c *Conn) workingLocked() bool {
	return c.in.Len() > 0 || c.in.Current.IsMessage || c.in.Requests.Retained > 0
}

// cutLingerShort runs when the linger timer fires. The first time, it drops what is still
// queued so that the goodbye can leave. The second time, it closes the socket.
func (c *Conn) cutLingerShort() {
	var fx effects
	c.mu.Lock()
	if l := c.link; l != nil && l.Extended && !l.SaidGoodbye {
		c.out.Halt()
		c.linger.Reset(closeLinger)
	} else if l != nil {
		c.dropLinkLocked(nil)
	}
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.apply(&fx)
}

func goodbyeFor(cause error) byte {
	switch {
	case errors.Is(cause, ErrTooLarge):
		return goodbyeTooLarge
	case errors.Is(cause, ErrStalled):
		return goodbyeStalled
	case errors.Is(cause, msgr2.ErrMalformed):
		return goodbyeMalformed
	case errors.Is(cause, errKeyRemoved):
		return goodbyeKeyRemoved
	}
	return goodbyeClosed
}

// goodbyeCause reads the end of a goodbye's payload.
func goodbyeCause(why []byte) error {
	switch {
	case len(why) == 0:
	case why[0] == goodbyeTooLarge:
		return fmt.Errorf("%w: %w for its Policy.MaxMessage", ErrPeerClosed, ErrTooLarge)
	case why[0] == goodbyeStalled:
		return fmt.Errorf("%w: %w", ErrPeerClosed, ErrStalled)
	case why[0] == goodbyeMalformed:
		return fmt.Errorf("%w: it could not make sense of our frames", ErrPeerClosed)
	case why[0] == goodbyeKeyRemoved:
		return fmt.Errorf("%w: %w: its keyring has lost the key of this connection; give both ends the same key", ErrPeerClosed, errKeyRemoved)
	}
	return ErrPeerClosed
}
