// Package mtls adds mutual TLS 1.3 to any [stack.Stack].
//
// Each end must present a certificate that the other trusts. Load [Credentials] with
// [FromFiles] or [FromConfig], then wrap a stack with [New]. Over TCP the bytes on the
// wire are standard TLS.
//
// The peer's name becomes the Identity in the socket's [stack.Status] and in the
// messenger's Peer. It is the certificate's first URI (such as a SPIFFE ID), or else
// its first DNS name, or else its subject, or else its first IP address.
//
// After the handshake, crypto/tls reads and writes only in-memory buffers, and the
// socket moves those to and from the underlying stack. That lets many records share
// one system call, and keeps a socket usable after a timeout.
package mtls

import (
	"context"
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/internal/greet"
	"github.com/asyncmsgr/msgr/stack"
)

// Options limits the handshakes on each listener. The zero value suits most programs.
type Options struct {
	// HandshakeTimeout limits the duration of each incoming handshake. It defaults to
	// 10 s. A dial is limited by its context instead.
	HandshakeTimeout time.Duration

	// MaxHandshakes limits the incoming handshakes in progress. At the limit, a new
	// connection aborts the oldest handshake. It defaults to 1024.
	MaxHandshakes int
}

// A Stack is a [stack.Stack] that runs TLS over the sockets of another Stack. It is
// safe for concurrent use.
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

// New returns a Stack that runs TLS over under. It takes ownership of under: closing
// the Stack closes under.
func New(under stack.Stack, credentials *Credentials, options Options) *Stack {
	return &Stack{under, credentials, options}
}

// Dial connects to addr, and verifies that the server's certificate is trusted and
// valid for the host in addr. If not, the error wraps [stack.ErrUntrusted].
//
// In TLS 1.3 the server checks the client's certificate after the client has finished
// its handshake. If the server rejects ours, Dial therefore succeeds, and the first
// read fails with ErrUntrusted.
func (s *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	plain, err := s.under.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return s.credentials.Client(ctx, plain, addr)
}

// Listen listens on addr. When a peer's handshake fails, Accept returns a socket whose
// reads and writes all fail with the reason, so that the server can log it along with
// the peer's address.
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

// Close closes the underlying stack.
func (s *Stack) Close() error { return s.under.Close() }

// Secure implements [stack.SecureStack]. It always returns true.
func (s *Stack) Secure() bool { return true }

// Diagnose returns the findings of the underlying stack, if it is a [stack.Diagnoser].
func (s *Stack) Diagnose() []stack.Finding {
	if diagnoser, ok := s.under.(stack.Diagnoser); ok {
		return diagnoser.Diagnose()
	}
	return nil
}
