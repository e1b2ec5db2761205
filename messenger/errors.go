package messenger

import (
	"errors"
	"net"
)

// Every error of Send, Reply, Call and Flush matches exactly one of these two.
var (
	// ErrNotSent means that the peer will never see the message, so a retry is safe.
	ErrNotSent = errors.New("messenger: not sent")

	// ErrOutcomeUnknown means that the peer may or may not have the message.
	ErrOutcomeUnknown = errors.New("messenger: outcome unknown")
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

	// ErrStalled means that both directions were blocked for Policy.StallTimeout.
	ErrStalled = errors.New("the connection stalled")

	// ErrTooLarge means a message over Policy.MaxMessage. If the limit is our
	// own, Send refuses the message and the Conn goes on.
	ErrTooLarge = errors.New("message too large")
)

var (
	errClosedHere      = errors.New("the connection was closed")
	errHandlerExited   = errors.New("the Handler or OnEvent panicked, or called runtime.Goexit")
	errMessengerClosed = closedError{errors.New("the messenger was closed")}
)

// A closedError makes its cause match net.ErrClosed.
type closedError struct{ error }

func (e closedError) Unwrap() error { return e.error }

func (closedError) Is(target error) bool { return target == net.ErrClosed }
