package messenger

import (
	"errors"
	"fmt"
	"net"
)

// Every error from Send, Reply, Call and Flush matches exactly one of these two under
// [errors.Is], and wraps its cause as well.
var (
	// ErrNotSent means that the peer will never see the message, so a retry is safe.
	ErrNotSent = errors.New("messenger: not sent")

	// ErrOutcomeUnknown means that the peer may or may not have received the message.
	// Retry only if handling it twice is harmless.
	ErrOutcomeUnknown = errors.New("messenger: outcome unknown")
)

// Refusals by the peer.
var (
	// ErrDraining means that the peer is shutting down: use another peer, or dial again
	// later. It matches [ErrNotSent]. An error from Send, Reply or Call that matches it
	// also matches [net.ErrClosed], although calls already sent on the Conn still get
	// their replies.
	ErrDraining error = matching{errors.New("the peer is shutting down"), ErrNotSent}

	// ErrAuth means that Dial failed for a reason that retrying will not fix: a wrong key,
	// an untrusted certificate, no authentication method or mode in common, or a refusal
	// by the listener's Options.Admit. It also matches the error of a Conn that
	// [Messenger.SetKeyring] ended.
	ErrAuth = errors.New("messenger: not admitted")
)

// Reasons for a Conn to end, as [Conn.Err] reports them. A Conn also ends when it is
// closed locally or, if it is lossy, when its socket fails. In every case the error
// matches [net.ErrClosed] too.
var (
	// ErrPeerClosed means that the peer closed the Conn.
	ErrPeerClosed = errors.New("the peer closed the connection")

	// ErrPeerReset means that the peer no longer knows the session: it restarted, or
	// stopped waiting for a reconnect.
	ErrPeerReset = errors.New("the peer lost the session")

	// ErrSessionExpired means that a lossless Conn did not reconnect within
	// Policy.SessionTimeout, or that it was disconnected for 5 s and a new peer needed its
	// place under Options.MaxConns.
	ErrSessionExpired = errors.New("the session expired")

	// ErrStalled means that the Handlers at the two ends were deadlocked for
	// Policy.StallTimeout, each blocked sending to the other.
	ErrStalled = errors.New("the connection stalled")

	// ErrTooLarge means that a message exceeds Policy.MaxMessage at either end, or that a
	// reply does not fit the buffer given to CallInto. Normally only that message fails.
	// Ceph and the first release of msgr do not exchange limits, so with those peers,
	// receiving an oversized message ends the Conn.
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
