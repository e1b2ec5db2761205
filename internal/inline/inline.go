// Package inline is the private interface between the messenger and package rpc. It
// lets rpc run a call on the goroutine that read it, which saves a goroutine switch,
// without holding up the Conn's later messages if the call blocks. The messenger puts
// a [Conn] in each Handler's context, and rpc gets it with [ConnOf].
package inline

import (
	"context"
	"net"
	"time"
)

// A Task is work that a Handler leaves for after its return.
type Task interface{ Run() }

// A Conn is a messenger's Conn, as its Handler's context gives it.
type Conn interface {
	// Then runs task after the Handler has returned. Only the Handler may call it, at
	// most once for each message. The reading goroutine runs the task itself if it
	// can. If the task is slow, another goroutine takes over reading, and may call the
	// Handler for later messages.
	Then(task Task)

	// LocalAddr returns the local address of the socket, or nil between sockets.
	LocalAddr() net.Addr

	// SetHolder registers the Holder of requests that outlive the Handler, so that
	// diagnosis can list them.
	SetHolder(Holder)

	// Finished records an answered request, and how long it took, in the history of
	// slow operations.
	Finished(r Request, took time.Duration)
}

// A Holder lists the requests that it has not yet answered. Held may be called from
// any goroutine, with no lock held.
type Holder interface{ Held() []Request }

// A Request describes one call, for diagnosis.
type Request struct {
	Method  string
	Arrived time.Time
}

// Key is the context key for the Conn.
type Key struct{}

// ConnOf returns the Conn of the Handler that ctx derives from, or nil.
func ConnOf(ctx context.Context) Conn {
	c, _ := ctx.Value(Key{}).(Conn)
	return c
}
