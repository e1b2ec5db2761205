package messenger

import (
	"errors"
	"fmt"
	"net"
)

// Every error of Send, Reply, Call and Flush matches exactly one of these two.
var (
	// ErrNotSent means that the peer will never see the message, so a retry is safe.
	ErrNotSent = errors.New("messenger: not sent")

	// ErrOutcomeUnknown means that the peer may or may not have the message.
	ErrOutcomeUnknown = errors.New("messenger: outcome unknown")
)

// Why a peer takes nothing from us.
var (
	// ErrDraining means that the peer is shutting down: try another, or dial again
	// later. It matches [ErrNotSent]. From Send, Reply and Call the error also
	// matches [net.ErrClosed], though open Calls on the Conn are still answered.
	ErrDraining error = matching{errors.New("the peer is shutting down"), ErrNotSent}

	// ErrAuth means that Dial was refused for a reason that a retry cannot mend:
	// a key, a certificate, a method or mode of authentication, or the listener's
	// Options.Admit. A Conn that ends because its key was removed matches it too.
	ErrAuth = errors.New("messenger: not admitted")
)

// Why a Conn ends, besides its own Close and the faults of a lossy socket.
// Whatever ends a Conn also matches [net.ErrClosed].
var (
	// ErrPeerClosed means that the peer closed the Conn.
	ErrPeerClosed = errors.New("the peer closed the connection")

	// ErrPeerReset means that the peer restarted, or gave up on the session.
	ErrPeerReset = errors.New("the peer lost the session")

	// ErrSessionExpired means that there was no socket for Policy.SessionTimeout,
	// or for a few seconds while new peers pressed on Options.MaxConns.
	ErrSessionExpired = errors.New("the session expired")

	// ErrStalled means that for Policy.StallTimeout, the Handlers at the two
	// ends each waited to send to the other.
	ErrStalled = errors.New("the connection stalled")

	// ErrTooLarge means a message over Policy.MaxMessage. That message fails,
	// and the Conn goes on, unless the peer is Ceph or the first release.
	ErrTooLarge = errors.New("message too large")
)

var (
	errClosedHere      = errors.New("the connection was closed")
	errHandlerExited   = errors.New("the Handler or OnEvent panicked, or called runtime.Goexit")
	errMessengerClosed = closed(errors.New("the messenger was closed"))
)

// closed makes cause match net.ErrClosed.
func closed(cause error) error { return matching{cause, net.ErrClosed} }

// matching makes an error match one more, without a change to its text.
type matching struct {
	error
	also error
}

func (e matching) Unwrap() []error { return []error{e.error, e.also} }

func notSent(cause error) error { return fmt.Errorf("%w: %w", ErrNotSent, cause) }

func outcomeUnknown(cause error) error { return fmt.Errorf("%w: %w", ErrOutcomeUnknown, cause) }
