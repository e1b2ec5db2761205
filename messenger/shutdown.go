package messenger

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// closeLinger is all the time that Close gives a socket to write its last bytes.
const closeLinger = 250 * time.Millisecond

// Close ends every listener and Conn, and drops what is queued unless it can
// leave at once. It waits for the Messenger's own goroutines, but not for
// calls of the Handler or OnEvent, so those may call it.
func (m *Messenger) Close() error {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.closing = true
		listeners := m.listeners
		m.listeners = nil
		m.mu.Unlock()
		for _, l := range listeners {
			l.Close()
		}
		for _, c := range m.allConns() {
			c.mu.Lock()
			c.dropInboxLocked()
			c.endLocked(errMessengerClosed)
			if c.link != nil {
				c.link.limitLingerLocked(closeLinger)
			}
			c.mu.Unlock()
		}
		m.stop()
		m.tasks.Wait()
		if m.ownsStack {
			m.options.Stack.Close()
		}
		m.published.Remove()
	})
	return nil
}

// Shutdown refuses new Conns, and closes each open one once the messages and
// Calls that it had are done with and what it sent is delivered. Lossless
// Conns still reconnect meanwhile. When all are closed, or ctx ends, it calls
// Close. If anything was left over, the error is a [*ShutdownError].
//
// A Handler that calls Shutdown must pass its own context's values, or it
// waits for itself: use [context.WithoutCancel].
func (m *Messenger) Shutdown(ctx context.Context) error {
	m.mu.Lock()
	m.closing = true
	m.mu.Unlock()
	caller := handlerOf(ctx)
	var all []*drain
	for _, c := range m.allConns() {
		all = append(all, c.startDrain(c == caller))
	}
	left := slices.Clone(all)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if left = slices.DeleteFunc(left, (*drain).advance); len(left) == 0 || sleep(ctx, pause, nil) != nil {
			break
		}
	}

	report := &ShutdownError{}
	if len(left) > 0 {
		report.Cause = contextError(ctx)
	}
	for _, d := range all {
		if u := d.leftover(); u.Undelivered > 0 || u.Unhandled > 0 {
			report.Conns = append(report.Conns, u)
		}
	}
	m.Close()
	if len(report.Conns) == 0 {
		return nil
	}
	return report
}

// A drain takes one Conn through Shutdown. Its goals are fixed in advance, so
// that a peer which never stops sending cannot hold it open.
type drain struct {
	c           *Conn
	ownHandler  bool // its Handler is the caller of Shutdown
	endedBefore bool
	handled     uint64
	lastCall    uint64
	flushing    bool
	sent        uint64
}

func (c *Conn) startDrain(ownHandler bool) *drain {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := &drain{c: c, ownHandler: ownHandler, endedBefore: c.err != nil && c.link == nil, handled: c.inbox.handled + 1, lastCall: c.lastCall}
	for a := c.inbox.first; a != nil; a = a.next {
		d.handled++
	}
	return d
}

// advance reports whether the Conn is done.
func (d *drain) advance() bool {
	c := d.c
	c.mu.Lock()
	defer c.mu.Unlock()
	handlerBusy := c.inbox.busy && !d.ownHandler
	if !d.flushing && (!handlerBusy || c.inbox.handled >= d.handled) && !d.callsOpen() {
		d.flushing, d.sent = true, c.state.Sent
	}
	if d.flushing && c.deliveredLocked() >= d.sent {
		c.endLocked(errMessengerClosed)
		handlerBusy = c.inbox.busy && !d.ownHandler
	}
	return c.err != nil && c.link == nil && !handlerBusy
}

func (d *drain) callsOpen() bool {
	for tid := range d.c.calls {
		if tid&^d.c.callRange() <= d.lastCall {
			return true
		}
	}
	return false
}

func (d *drain) leftover() Leftover {
	c := d.c
	c.mu.Lock()
	defer c.mu.Unlock()
	left := Leftover{Peer: c.peer, Unhandled: c.inbox.messages}
	if c.inbox.onMessage && !d.ownHandler {
		left.Unhandled++
	}
	if !d.endedBefore {
		left.Undelivered = int(c.state.Sent - c.deliveredLocked())
	}
	return left
}

// A ShutdownError says what Shutdown could not finish.
type ShutdownError struct {
	Conns []Leftover
	Cause error // why the context ended; nil if the Conns ended first
}

// Leftover is what one Conn still had at the end of Shutdown.
type Leftover struct {
	Peer Peer

	// Undelivered counts the last messages sent, which were not acknowledged
	// or, on a lossy Conn, not written. They may or may not have arrived.
	Undelivered int

	// Unhandled counts the messages received that the Handler did not finish.
	Unhandled int
}

func (e *ShutdownError) Error() string {
	const mostNamed = 8
	var parts []string
	for _, c := range e.Conns[:min(len(e.Conns), mostNamed)] {
		parts = append(parts, fmt.Sprintf("%s at %s: %d undelivered, %d unhandled", c.Peer, c.Peer.Addr, c.Undelivered, c.Unhandled))
	}
	if more := len(e.Conns) - mostNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more peers", more))
	}
	if e.Cause != nil {
		parts = append(parts, e.Cause.Error())
	}
	return "messenger: shutdown left messages over: " + strings.Join(parts, "; ")
}

func (e *ShutdownError) Unwrap() error { return e.Cause }
