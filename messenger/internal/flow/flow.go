// Package flow is the messenger's flow control and memory accounting.
//
// A sender waits at its Conn's [Gate] for room to queue a message. To leave, the message
// needs [Credit]. The [Window] at the other end grants credit only for memory that it has
// already reserved, so the receiver never has to stop reading. Gates and Windows reserve
// their memory, through an [Account], from a [Budget] that all Conns share.
//
// All of this exists once for each [Lane]. A Budget has its own lock, under which no other
// is taken. Everything else is guarded by its Conn's lock.
package flow

// A Lane is a kind of traffic. The lanes share no limit that one of them could
// fill, so a reply never waits for a handler.
type Lane uint8

const (
	// Requests are all messages for a handler.
	Requests Lane = iota
	// Replies are the answers to calls, which go straight to their callers.
	Replies

	// Lanes is their number.
	Lanes = 2
)

const (
	// Overhead is what a queued message or fragment is charged besides its bytes, which
	// bounds a flood of empty ones. Both ends must use the same value.
	Overhead = 768

	// LeastFragment is the smallest size of a fragment that is not its message's last.
	LeastFragment = Overhead

	// LeastCredit is what such a fragment costs.
	LeastCredit = LeastFragment + Overhead

	// Page is the alignment that O_DIRECT asks for. Fragments are cut at multiples of it where they can be.
	Page = 4 << 10

	// MostUnfinished is how many messages of a lane may have begun and not ended.
	// The one that began last ends first.
	MostUnfinished = 4

	// Each Gate and Window may hold this much without drawing on its Budget, so small
	// messages always move.
	allowance = 128 << 10
)

// A Holder is a Conn, as its Budgets know it.
type Holder interface {
	// Granted says that memory for which the Holder waited is now there. It is
	// called under locks, so it must not block or take any.
	Granted()
}
