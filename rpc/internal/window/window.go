// Package window is the flow control for one direction of one stream: a [Credit] at the
// sender, and a [Queue] at the receiver.
//
// The receiver grants credit as its application reads. A sender may start a message while
// it has any credit at all, so a Queue holds at most its window plus one message. The
// Queue always has room for that, so the Conn's reader never waits for a stream.
package window

import "context"

const (
	// A window starts at First, and doubles up to Largest while its reader keeps up.
	First   = 1 << 20
	Largest = 8 << 20

	// Overhead is what a message costs besides its bytes. It bounds a flood of empty ones.
	Overhead = 64

	// A reader grants credit each time that it has read this much.
	grantEvery = First / 4

	// A sender that is this far ahead of its grants is sending bulk, however small its messages.
	floodFrom = 2 * grantEvery
)

// A bell wakes one waiting goroutine, which then looks at the state again.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

func (b bell) wait(ctx context.Context) {
	select {
	case <-b:
	case <-ctx.Done():
	}
}
