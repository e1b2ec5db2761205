package messenger

// An Event is a change in the state of a Conn, as reported to Options.OnEvent.
type Event int

const (
	// Accepted reports a new Conn that a peer dialled. It comes before the Conn's first message.
	Accepted Event = iota + 1

	// Reconnected reports that a lossless Conn has resumed on a new socket, with nothing
	// lost. Reconnects that happen while the Handler is busy may be reported as one.
	Reconnected

	// Reset reports that the peer lost the session ([ErrPeerReset]). Ended follows.
	Reset

	// Ended is the last callback for a Conn. [Conn.Err] returns the reason.
	Ended
)

// String returns the event's name in lower case.
func (e Event) String() string {
	switch e {
	case Accepted:
		return "accepted"
	case Reconnected:
		return "reconnected"
	case Reset:
		return "reset"
	case Ended:
		return "ended"
	}
	return "unknown event"
}
