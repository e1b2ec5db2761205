package router

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// jamTime is how long a socket may fail to send any queued data before Close resets it
// instead of delivering that data.
const jamTime = 3 * time.Second

// A routed is a socket to a router that presents itself as a socket to the destination.
type routed struct {
	stack.Socket
	tcp         lingerer // under any TLS; nil on other stacks
	stack       *Stack
	router      int // in stack.routers
	destination net.Addr
	heard       atomic.Bool // from the destination
}

// A lingerer is a TCP socket whose SO_LINGER can be set. A FIN queues behind unsent
// data, so if the destination is frozen, only a reset tells the router that the source
// has gone. Routed sockets therefore have a linger time of 0, which also covers a
// crash. An orderly Close restores the default.
type lingerer interface{ SetLinger(seconds int) error }

func (r *routed) RemoteAddr() net.Addr { return r.destination }

func (r *routed) Status() stack.Status {
	status := r.Socket.Status()
	// An Identity here would be the router's, and pass for the destination's.
	status.Router, status.Identity = r.stack.routers[r.router], ""
	return status
}

func (r *routed) Read(p []byte) (int, error) {
	n, err := r.Socket.Read(p)
	r.note(n > 0)
	return n, err
}

func (r *routed) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	dst, err := r.Socket.ReadBuffers(dst, limit)
	r.note(err == nil)
	return dst, err
}

func (r *routed) note(heard bool) {
	if heard && !r.heard.Load() {
		r.heard.Store(true)
	}
}

func (r *routed) Close() error {
	if !r.heard.Swap(true) {
		r.stack.passOver(r.router) // it may connect, and then relay nothing
	}
	if info := r.Socket.Status().TCP; r.tcp != nil && (info == nil || !isJammed(info)) {
		_ = r.tcp.SetLinger(-1) // fails only if it is closed
	}
	return r.Socket.Close()
}

func isJammed(info *stack.TCPInfo) bool {
	return info.UnsentBytes > 0 && time.Duration(info.LastSendMillis)*time.Millisecond >= jamTime
}
