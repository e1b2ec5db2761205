package link

import (
	"errors"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
)

// While the reading role is vacant, a request from the peer goes unread. So the role is
// left vacant only after loneRun replies in a row, each within loneGap of the last and
// with no other call open, and only if the peer has sent no request for requestsForgotten.
const (
	loneRun           = 8
	loneGap           = 500 * time.Microsecond
	requestsForgotten = 10 * time.Second
)

// Lone is the part of ReadState that lets a lone caller read its own replies.
type Lone struct {
	Caller      *inbox.Call // has the reading role; changed only by the role's holder
	Vacant      bool        // nobody has it
	LoneReplies uint8

	LastRequest, lastReply time.Duration
}

// NoteReply reports whether the next thing on the socket is likely to be one more Call.
func (s *Lone) NoteReply(at time.Duration, alone bool) bool {
	if alone && at-s.lastReply < loneGap && (s.LastRequest == 0 || at-s.LastRequest > requestsForgotten) {
		s.LoneReplies = min(s.LoneReplies+1, loneRun)
	} else {
		s.LoneReplies = 0
	}
	s.lastReply = at
	return s.LoneReplies == loneRun
}

// ErrInterrupted is what Fill returns after Interrupt. The Link is as good as before.
var ErrInterrupted = errors.New("the read was interrupted")

// Interrupt ends the current Fill, or else the next, by expiring the read deadline. Any
// goroutine may call it. With two calls at once, the first one's recovery may clear the
// second one's deadline.
func (l *Link) Interrupt() {
	l.interrupts.Add(1)
	_ = l.Socket.SetReadDeadline(time.Unix(1, 0)) // fails only if the read does too
}

// resume tells an Interrupt from a failure.
func (l *Link) resume(err error) error {
	if !errors.Is(err, os.ErrDeadlineExceeded) || l.interrupts.Add(-1) < 0 {
		return err
	}
	_ = l.Socket.SetReadDeadline(time.Time{}) // likewise
	return ErrInterrupted
}
