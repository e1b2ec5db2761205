// Package stack is the seam between the messenger and a transport.
//
// A transport implements [Stack], [Listener] and [Socket], and proves itself
// with stacktest. One built on a plain [net.Conn] gets its Socket from [Adapt].
package stack

import (
	"context"
	"errors"
	"net"
)

// A Stack makes sockets. A ctx bounds the call, not the life of its result.
// Its methods are safe for concurrent use.
type Stack interface {
	Dial(ctx context.Context, addr string) (Socket, error)
	Listen(ctx context.Context, addr string) (Listener, error)

	// Close ends the stack's listeners and sockets, and waits for its
	// goroutines. Later calls of Dial and Listen fail with [net.ErrClosed].
	Close() error
}

// A SecureStack is a Stack that may prove who its peers are.
type SecureStack interface {
	// Secure reports whether every socket is encrypted, and has an Identity in its [Status].
	Secure() bool
}

// ErrUntrusted is in the error of a dial or a socket if either end did not
// accept the other's certificate or key. Another attempt would fail too.
var ErrUntrusted = errors.New("not trusted")

// A Listener yields sockets whose transport handshake is over. A peer that
// stalls in its handshake delays no other.
type Listener interface {
	// Accept fails with [net.ErrClosed] after Close. Any other error is
	// passing, and the caller may try again.
	Accept() (Socket, error)
	Addr() net.Addr

	// Close leaves accepted sockets open.
	Close() error
}

// A Socket is a reliable byte stream. Deadlines and Close apply to the Buffers
// methods as they do to Read and Write, and calls of both kinds may be mixed.
// Close never waits for the peer; bytes already written are still delivered.
type Socket interface {
	net.Conn

	// ReadBuffers waits for one byte, then appends up to limit bytes to dst.
	// It appends or fails, never both. The caller releases what was appended,
	// at any time, also after Close. Holding Buffers never stops the stream:
	// a socket with nothing left to lend returns copies.
	ReadBuffers(dst Buffers, limit int) (Buffers, error)

	// WriteBuffers returns once the socket has taken all of src, or n bytes of
	// it and an error. The caller keeps its references, and src is unchanged.
	// The socket retains a counted Buffer for as long as a device or the peer
	// may read it.
	WriteBuffers(src Buffers) (n int64, err error)

	// TryWriteBuffers is WriteBuffers that never waits: it takes as much of
	// src as there is room for, which is no error. A socket that cannot tell
	// whether it would wait takes nothing.
	TryWriteBuffers(src Buffers) (n int64, err error)

	// Alloc returns n bytes that this socket's peer, and no other, can read
	// with no copy by the sender. It never waits; ok is false when the socket
	// has no such memory. The Buffer is good on any socket until its last
	// Release, also after Close.
	Alloc(n int) (b Buffer, ok bool)

	// Status describes the socket. It answers while reads and writes are stuck.
	Status() Status
}

// NetListener makes l a [net.Listener], for servers such as net/http and gRPC.
func NetListener(l Listener) net.Listener { return netListener{l} }

type netListener struct{ Listener }

func (l netListener) Accept() (net.Conn, error) { return l.Listener.Accept() }
