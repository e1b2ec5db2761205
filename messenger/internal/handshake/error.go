package handshake

import "fmt"

// A Kind is a class of refusal.
type Kind uint8

// The kinds. A dialer is never told UnknownEntity: it sees WrongKey.
const (
	ForeignProtocol Kind = iota // the peer does not speak msgr2
	Malformed                   // it does, but a frame is damaged or out of place
	MethodRefused               // no method in common, or no key to use
	WrongKey                    // also a replayed handshake
	UnknownEntity
	BadSignature // the handshake was changed on its way
	ModeRefused
)

func (k Kind) String() string {
	return [...]string{
		"foreign protocol", "malformed handshake", "no key", "wrong key", "unknown entity", "bad signature", "mode refused",
	}[k]
}

// An Error is a handshake that one end refused. Failures of the socket are not Errors.
// Its text holds no key, and quotes whatever came from the peer.
type Error struct {
	Kind Kind
	Err  error
}

func (e *Error) Error() string { return e.Kind.String() + ": " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

func refusal(kind Kind, format string, args ...any) error {
	return &Error{kind, fmt.Errorf(format, args...)}
}
