package messenger

import (
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
)

// A goroutine that makes one Call after another reads its own replies, because a handoff
// from the reader would double the round trip.
//
// Once [link.Link.NoteReply] has seen that pattern, whoever reads a reply leaves the
// reading role vacant, and the next Call takes it. Anything else that needs a reader
// starts one. So does the watcher, if the next Call or its reply takes more than a
// millisecond or two. That is why a caller that reads need not watch its context.

// takeReadingLocked fills the vacant reading role once s is sure to be sent: with the
// caller if s is a call, and otherwise with a new goroutine.
func (c *Conn) takeReadingLocked(l *link.Link, s *sending) {
	if s.call == nil {
		c.reclaimReadingLocked(l)
		return
	}
	l.Vacant, l.Caller, s.reads = false, s.call, l
	l.InBatch, l.MoreToRead = true, false // the batch of the last reply has yet to be settled
	c.watchLocked(true)
}

// leaveReadingLocked decides who reads after a reply.
func (c *Conn) leaveReadingLocked(l *link.Link, call *inbox.Call, more bool) turn {
	own := l.Caller == call
	alone := !more && c.in.Calls.Len() == 0 && c.waits.all == 0 && c.out.Idle() && (own || l.Caller == nil)
	mayWait := !c.windows || c.m.faults.Load() != nil // reading could block outside the socket, where Interrupt cannot reach
	switch {
	case l.NoteReply(call.Reply.At, alone && !mayWait):
		l.EndBatch()
		l.Vacant, l.Caller = true, nil
		c.watchLocked(true)
	case own:
		c.startReaderLocked(l)
	default:
		return stillReader
	}
	if own {
		return ownReply
	}
	return passedOn
}

// reclaimReadingLocked returns the reading role to a dedicated goroutine.
func (c *Conn) reclaimReadingLocked(l *link.Link) {
	if l.Vacant {
		c.startReaderLocked(l)
	} else if l.Caller != nil {
		go l.Interrupt()
	}
}

func (c *Conn) startReaderLocked(l *link.Link) {
	l.Vacant, l.Caller, l.LoneReplies = false, nil, 0
	go c.read(l)
}

// readReply reads the socket on the caller's goroutine, and reports whether it got the
// reply. If not, the outcome arrives through call.Done, as for any other caller.
func (c *Conn) readReply(l *link.Link, call *inbox.Call) (answered bool) {
	for len(call.Done) == 0 {
		switch turn, err := c.readStep(l); {
		case turn == ownReply:
			return true
		case err != nil:
			c.resign(l, err)
			return false
		}
	}
	c.resign(l, link.ErrInterrupted)
	return false
}

// resign hands a caller's reading role to a new goroutine. It does so after a read error
// too, since handling that can block.
func (c *Conn) resign(l *link.Link, why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if why == link.ErrInterrupted { //nolint:errorlint // never wrapped
		c.startReaderLocked(l)
		return
	}
	l.Caller = nil
	go c.stopReading(l, why)
}
