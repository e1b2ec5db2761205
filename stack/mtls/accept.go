package mtls

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// accept is a listener's side of the handshake.
func (s *Stack) accept(ctx context.Context, plain stack.Socket) stack.Socket {
	switch socket, err := s.credentials.Server(ctx, plain); {
	case errors.Is(err, io.EOF):
		return nil // a health check
	case err != nil:
		return failed{plain, err}
	default:
		return socket
	}
}

// A failed socket stands for a failed handshake. It is already closed, and reports
// only its addresses and the error.
type failed struct {
	stack.Socket
	err error
}

func (f failed) Read([]byte) (int, error)                                    { return 0, f.err }
func (f failed) ReadBuffers(dst stack.Buffers, _ int) (stack.Buffers, error) { return dst, f.err }
func (f failed) Write([]byte) (int, error)                                   { return 0, f.err }
func (f failed) WriteBuffers(stack.Buffers) (int64, error)                   { return 0, f.err }
func (f failed) TryWriteBuffers(stack.Buffers) (int64, error)                { return 0, f.err }
func (f failed) SetDeadline(time.Time) error                                 { return nil }
func (f failed) SetReadDeadline(time.Time) error                             { return nil }
func (f failed) SetWriteDeadline(time.Time) error                            { return nil }
