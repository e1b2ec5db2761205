// Package mtls is mutual TLS 1.3 on top of any other stack.
//
// Both ends must show a certificate that the other trusts. The name in it
// becomes the Identity of the socket's [stack.Status], and of a messenger's
// Peer. Over TCP, the bytes on the wire are plain TLS.
package mtls

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/greet"
	"github.com/asyncmsgr/msgr/stack"
)

// Options limits the handshakes of each listener. The zero value suits most programs.
type Options struct {
	// HandshakeTimeout is how long one may take. The default is 10 s.
	HandshakeTimeout time.Duration

	// MaxHandshakes is how many may be under way; one more ends the oldest. The default is 1024.
	MaxHandshakes int
}

// A Stack makes TLS sockets of those of another.
type Stack struct {
	under       stack.Stack
	credentials *Credentials
	options     Options
}

var (
	_ stack.Stack       = (*Stack)(nil)
	_ stack.SecureStack = (*Stack)(nil)
	_ stack.Diagnoser   = (*Stack)(nil)
)

// New returns a Stack on top of under. Closing it closes under.
func New(under stack.Stack, credentials *Credentials, options Options) *Stack {
	return &Stack{under, credentials, options}
}

// Dial connects to addr, and checks that the listener's certificate is for its host.
// In TLS 1.3 the listener judges ours only after that, so its refusal is the error of the first read.
func (s *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	plain, err := s.under.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return s.credentials.Client(ctx, plain, addr)
}

// Listen listens at addr. A peer whose handshake fails is accepted as a socket
// whose reads and writes fail with the reason, so that the server can log it.
func (s *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	if _, err := s.credentials.forListener(); err != nil {
		return nil, fmt.Errorf("mtls: %w", err)
	}
	plain, err := s.under.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	return greet.Listen(greet.Options{Name: "mtls", Timeout: s.options.HandshakeTimeout, MaxHandshakes: s.options.MaxHandshakes, Shake: s.accept}, plain), nil
}

// Close closes the stack under s.
func (s *Stack) Close() error { return s.under.Close() }

// Secure returns true.
func (s *Stack) Secure() bool { return true }

// Diagnose returns the findings of the stack under s.
func (s *Stack) Diagnose() []stack.Finding {
	if diagnoser, ok := s.under.(stack.Diagnoser); ok {
		return diagnoser.Diagnose()
	}
	return nil
}
