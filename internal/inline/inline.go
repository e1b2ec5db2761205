// Package inline lets package rpc run a call on the goroutine that read it,
// without holding up the Conn's later messages if the call blocks.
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
	// Then runs task when the Handler has returned. Only the Handler may call
	// it, and once for a message. The reader runs the task itself if it can. It
	// passes the reading on as it would for a slow Handler, but here the Handler
	// is free for the next messages.
	Then(task Task)

	// LocalAddr returns the local address of the socket, or nil between sockets.
	LocalAddr() net.Addr

	// SetHolder names who keeps the Conn's requests after the Handler's return, for the diagnosis.
	SetHolder(Holder)

	// Finished tells the history of a request that has had its answer, after so long.
	Finished(r Request, took time.Duration)
}

// A Holder keeps requests. Any goroutine may ask it, with no lock held.
type Holder interface{ Held() []Request }

// A Request is one that a Holder has not answered.
type Request struct {
	Method  string
	Arrived time.Time
}

// Key is that of the Conn among a context's values.
type Key struct{}

// ConnOf returns the Conn whose Handler got ctx, or a parent of ctx; or nil.
func ConnOf(ctx context.Context) Conn {
	c, _ := ctx.Value(Key{}).(Conn)
	return c
}
