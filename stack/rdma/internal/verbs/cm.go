package verbs

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// A Manager is a Provider that can connect queue pairs through rdma_cm, which finds
// the peer by IP address and port. iWARP has no other way to connect. One rdma_cm
// connection is called a [Call] here, to keep it apart from sockets and Conns.
type Manager interface {
	// Listen takes calls at addr. Its port may be 0, and its address unspecified.
	Listen(addr netip.AddrPort) (CallListener, error)

	// Resolve finds the way to a listener, and returns a Call that is yet to be made.
	Resolve(ctx context.Context, local netip.Addr, remote netip.AddrPort) (Call, error)
}

// A CallListener yields the calls that come in. Close may run beside Accept,
// which then fails with [net.ErrClosed].
type CallListener interface {
	Addr() net.Addr
	Accept() (Call, error)
	Close() error
}

// A Token is sent as a call's private data, so that a listener can tell the call that
// it expects from a stray one. Ceph's calls have the zero Token.
type Token [8]byte

// A Call is one connection of rdma_cm.
type Call interface {
	LocalAddr() net.Addr
	RemoteAddr() net.Addr

	// Token returns that of a call that came in.
	Token() Token

	// Join makes the call, or answers it, and returns once qp is connected.
	// It takes the place of qp's Connect. An MTU of 0 is left to rdma_cm.
	Join(ctx context.Context, qp QueuePair, link Link, token Token) error

	// Read follows Join. It never has bytes: it waits, as a silent TCP connection
	// would, and gives [io.EOF] when the peer has hung up.
	Read([]byte) (int, error)
	SetReadDeadline(time.Time) error

	// Close hangs up, or refuses. It precedes the queue pair's Close, and may be repeated.
	Close() error
}
