package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A lazyContext is a serverCall as its handler's context. The real context, with its
// values and timer, is built on first use, since many short handlers never touch it.
type lazyContext serverCall

type realContext struct {
	bulkContext
	cancel context.CancelFunc
}

func (l *lazyContext) Deadline() (deadline time.Time, ok bool) {
	if l.timeout == 0 {
		return deadline, false
	}
	return l.arrived.Add(l.timeout), true
}

func (l *lazyContext) Done() <-chan struct{} { return (*serverCall)(l).context().Done() }

func (l *lazyContext) Value(key any) any { return (*serverCall)(l).context().Value(key) }

func (l *lazyContext) Err() error {
	if l.real.Load() == nil && !l.cancelled.Load() && (l.timeout == 0 || time.Since(l.arrived) < l.timeout) {
		return nil
	}
	return (*serverCall)(l).context().Err()
}

// context returns the real one. c.mu must not be held.
func (c *serverCall) context() *realContext {
	if r := c.real.Load(); r != nil {
		return r
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.real.Load(); r != nil {
		return r
	}
	ctx := grpc.NewContextWithServerTransportStream(c.session.ctx, (*transportStream)(c))
	if c.incoming != nil {
		ctx = metadata.NewIncomingContext(ctx, c.incoming)
	}
	r := &realContext{bulkContext: bulkContext{conn: c.session.conn, ended: c.ended}}
	if deadline, ok := (*lazyContext)(c).Deadline(); ok && !c.cancelled.Load() {
		r.Context, r.cancel = context.WithDeadline(ctx, deadline)
	} else {
		r.Context, r.cancel = context.WithCancel(ctx)
	}
	if c.cancelled.Load() {
		r.cancel()
	}
	c.real.Store(r)
	return r
}

// bulk returns the call's bulk state, or nil if the real context was never built.
func (c *serverCall) bulk() *bulkContext {
	if r := c.real.Load(); r != nil {
		return &r.bulkContext
	}
	return nil
}

// cancel ends the handler's context.
func (c *serverCall) cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelLocked()
}

func (c *serverCall) cancelLocked() {
	c.cancelled.Store(true)
	if r := c.real.Load(); r != nil {
		r.cancel()
	}
}
