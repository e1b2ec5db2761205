package messenger

// An Event is a turn in the life of a Conn.
type Event int

const (
	// Accepted comes before the first message of a Conn that a peer dialled.
	Accepted Event = iota + 1

	// Reconnected means that a lossless Conn has a new socket, and nothing was
	// lost. Several may come as one if the Handler is busy.
	Reconnected

	// Reset comes just before Ended if the cause is [ErrPeerReset].
	Reset

	// Ended is the last that is heard of a Conn. [Conn.Err] says why.
	Ended
)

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
