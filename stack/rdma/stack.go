// Package rdma is the RDMA stack.
package rdma

import (
	"context"
	"errors"

	"github.com/asyncmsgr/msgr/stack"
)

const extraReceives = 4

// A Stack makes sockets on queue pairs.
type Stack struct{}

// New checks o and returns a Stack.
func New(o Options) (*Stack, error) {
	_, err := o.Effective()
	return &Stack{}, err
}

// Dial implements [stack.Stack].
func (*Stack) Dial(context.Context, string) (stack.Socket, error) { return nil, errors.ErrUnsupported }

// Listen implements [stack.Stack].
func (*Stack) Listen(context.Context, string) (stack.Listener, error) {
	return nil, errors.ErrUnsupported
}

// Close implements [stack.Stack].
func (*Stack) Close() error { return nil }

// Snapshot returns the stack's state.
func (*Stack) Snapshot() Snapshot { return Snapshot{} }

// Diagnose implements [stack.Diagnoser].
func (*Stack) Diagnose() []stack.Finding { return nil }
