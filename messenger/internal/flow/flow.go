// Package flow decides who may hold memory, and who waits for it.
//
// A sender waits at its Conn's [Gate] for room to queue a message. The message
// then needs [Credit], which the [Window] at the other end grants only for
// memory that it has set aside; so a receiver can always read. Gates and
// Windows draw their memory from a [Budget] that all Conns share.
//
// All of this exists once for each [Lane]. A Budget has a lock of its own,
// under which no other is taken. The rest is guarded by its Conn's lock.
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
	// Overhead is what a queued message or fragment costs besides its bytes.
	// Counting it bounds a flood of empty ones. Both ends must agree on it.
	Overhead = 768

	// LeastFragment is the smallest that may leave its message unfinished.
	LeastFragment = Overhead

	// LeastCredit is what such a fragment costs.
	LeastCredit = LeastFragment + Overhead

	// Page is the alignment that O_DIRECT asks for. Fragments are cut at multiples of it where they can be.
	Page = 4 << 10

	// MostUnfinished is how many messages of a lane may have begun and not ended.
	// The one that began last ends first.
	MostUnfinished = 4

	// Each Gate and Window has this much outside its Budget, so small messages always move.
	allowance = 128 << 10
)

// A Holder is a Conn, as its Budgets know it.
type Holder interface {
	// Granted says that memory for which the Holder waited is now there. It is
	// called under locks, so it must not block or take any.
	Granted()
}
