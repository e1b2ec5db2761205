// Package stack defines the interface between the messenger and a transport, and the
// buffers that pass between them.
//
// A transport implements [Stack], [Listener] and [Socket]. It carries reliable byte
// streams and knows nothing about messages. Package posix is the TCP transport and
// package rdma the RDMA one; mtls, rails and router each wrap another Stack. To write
// your own, wrap a [net.Conn] with [Adapt] or implement Socket directly, and check the
// result with package stacktest.
//
// Data is passed as [Buffer] values, so that a transport can lend its own memory to
// the application instead of copying it. The ownership rules given there apply equally
// to the application, the messenger and the transport.
//
// The remaining types report on a transport: [Status] describes one socket, and a
// [Finding] explains why traffic has stopped.
package stack

import (
	"context"
	"errors"
	"net"
)

// A Stack is a transport: it dials and listens for sockets. Its methods are safe for
// concurrent use. A context limits only the call that it is passed to; cancelling it
// later does not affect the Socket or Listener returned.
type Stack interface {
	// Dial connects to addr. The format of addr is up to the Stack; the bundled ones
	// take HOST:PORT.
	Dial(ctx context.Context, addr string) (Socket, error)

	// Listen starts accepting connections on addr.
	Listen(ctx context.Context, addr string) (Listener, error)

	// Close closes all of the Stack's listeners and sockets, and waits for its
	// goroutines to exit. Later calls to Dial and Listen fail with [net.ErrClosed].
	Close() error
}

// SecureStack is an optional interface for a [Stack] that authenticates its peers and
// encrypts their traffic. The messenger and package rpc use it to tell whether
// connections are protected without cephx.
type SecureStack interface {
	// Secure reports whether every socket of the Stack is encrypted and has the peer's
	// authenticated name in [Status.Identity].
	Secure() bool
}

// ErrUntrusted is wrapped by the error from a dial, read or write when either end
// rejected the other's certificate or key. Retrying does not help until the
// credentials change.
var ErrUntrusted = errors.New("not trusted")

// A Listener accepts incoming sockets. It returns only sockets whose transport
// handshake has finished, and a peer that stalls in its handshake must not delay other
// peers.
type Listener interface {
	// Accept waits for the next socket. After Close it fails with [net.ErrClosed]. Any
	// other error is temporary, and the caller may call Accept again.
	Accept() (Socket, error)

	// Addr returns the address being listened on.
	Addr() net.Addr

	// Close stops listening and unblocks Accept. Sockets that were already accepted stay open.
	Close() error
}

// A Socket is a reliable, ordered byte stream: a [net.Conn] with extra methods that
// avoid copying.
//
// Calls to Read and Write may be mixed with calls to the Buffers methods, and
// deadlines and Close apply to both. Close does not wait for the peer, but bytes
// already written are still delivered.
type Socket interface {
	net.Conn

	// ReadBuffers blocks until at least one byte is available, then appends up to
	// limit bytes to dst and returns the result. limit must be positive. If it returns
	// an error, it has appended nothing.
	//
	// The caller owns the appended Buffers and must release them, which it may do at
	// any time, even after Close. Holding them never stalls the stream: a socket that
	// has no more memory to lend returns copies instead.
	ReadBuffers(dst Buffers, limit int) (Buffers, error)

	// WriteBuffers blocks until the socket has accepted all of src, or fails after
	// accepting n bytes. It does not modify src, and the caller must still release its
	// own references.
	//
	// Borrowed memory may be reused as soon as the call returns. The socket may retain
	// a counted Buffer for as long as a device or the peer needs to read it, so do not
	// modify one after writing it.
	WriteBuffers(src Buffers) (n int64, err error)

	// TryWriteBuffers is like WriteBuffers but never blocks. It accepts as much of src
	// as there is room for, and a short write is not an error. A socket that cannot
	// tell whether it would block returns 0, nil.
	TryWriteBuffers(src Buffers) (n int64, err error)

	// Alloc returns a counted Buffer of n bytes that this socket can send without
	// copying, because its peer (and no other) can read the memory directly. It does
	// not wait for memory to become free: ok is false if the socket has none.
	//
	// The caller must release the Buffer. Until then it stays valid, even after Close,
	// and may be written to any socket.
	Alloc(n int) (b Buffer, ok bool)

	// Status describes the socket. It must not block, even while reads and writes are stalled.
	Status() Status
}

// NetListener adapts l to [net.Listener], so that servers such as net/http and gRPC
// can run on any Stack.
func NetListener(l Listener) net.Listener { return netListener{l} }

type netListener struct{ Listener }

func (l netListener) Accept() (net.Conn, error) { return l.Listener.Accept() }
