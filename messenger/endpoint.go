package messenger

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/connect"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/stack"
)

// leastAbsence is how long a session without a socket is safe from eviction.
const leastAbsence = 5 * time.Second

// An endpoint is a Conn as its session, the budgets and the diagnosis see it.
// It is a type of its own only to keep these methods out of the public API.
type endpoint Conn

func (e *endpoint) Status() connect.Status            { return (*Conn)(e).status() }
func (e *endpoint) Attach(a *connect.Attachment) bool { return (*Conn)(e).resume(a) }
func (e *endpoint) Reset(why string)                  { (*Conn)(e).reset(why) }
func (e *endpoint) Evict() bool                       { return (*Conn)(e).evict() }
func (e *endpoint) Probe()                            { (*Conn)(e).probe() }
func (e *endpoint) NoteFault(err error)               { (*Conn)(e).noteFault(err) }
func (e *endpoint) Granted()                          { go (*Conn)(e).settle() }
func (e *endpoint) Name() string                      { return e.peer.String() }
func (e *endpoint) Addr() string                      { return (*Conn)(e).RemoteAddr().String() }
func (e *endpoint) State() string                     { return (*Conn)(e).state((*Conn)(e).status()) }
func (e *endpoint) TCP() *stack.TCPInfo               { return (*Conn)(e).socketStatus().TCP }

func (e *endpoint) TotalUse(sending bool) (used, limit int) {
	if sending {
		return e.m.sendBudget.Use()
	}
	return e.m.recvBudget.Use()
}

// socketStatus is zero while there is no socket.
func (c *Conn) socketStatus() stack.Status {
	c.mu.Lock()
	l := c.link
	c.mu.Unlock()
	if l == nil {
		return stack.Status{}
	}
	return l.Socket.Status()
}

func (c *Conn) status() connect.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.statusLocked()
}

func (c *Conn) statusLocked() connect.Status {
	status := connect.Status{
		Ended: c.err != nil, Linked: c.link != nil, HasOutput: c.out.Stats().Messages > 0,
		Received: c.in.Received, Acked: c.out.Acked(), Carried: int(c.carried),
	}
	if c.link != nil {
		status.Answers = c.link.Answers
	}
	return status
}

func (c *Conn) probe() {
	var fx effects
	c.mu.Lock()
	if c.link != nil {
		c.link.OwesProbe = true
	}
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.applyApart(&fx)
}

// open registers a new Conn with its Messenger, and attaches its first socket.
func (c *Conn) open(o *connect.Opening) error {
	l := link.New(&c.m.pools.links, o.Socket, o.Shaken, c.policy.MaxMessage)
	var fx effects
	c.mu.Lock()
	draining, err := c.m.adopt(c, o.Replaces)
	if err == nil {
		c.parting.draining = draining
		c.attachLocked(&o.Attachment, l)
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.applyApart(&fx)
	return err
}

func (c *Conn) resume(a *connect.Attachment) (taken bool) {
	l := link.New(&c.m.pools.links, a.Socket, a.Shaken, c.policy.MaxMessage)
	var fx effects
	c.mu.Lock()
	if taken = c.err == nil; taken {
		c.attachLocked(a, l)
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.applyApart(&fx)
	return taken
}

func (c *Conn) reset(why string) {
	var fx effects
	c.mu.Lock()
	if c.link != nil && c.err == nil {
		c.dropLinkLocked(nil)
	}
	c.endLocked(fmt.Errorf("%w: %s", ErrPeerReset, why))
	c.settleLocked(&fx)
	c.mu.Unlock()
	c.applyApart(&fx)
}

func (c *Conn) evict() (evicted bool) {
	var fx effects
	c.mu.Lock()
	lasted := c.m.clock.Now() - c.health.Lost
	if evicted = c.err == nil && c.link == nil && lasted >= leastAbsence; evicted {
		c.m.counters.expired.Inc()
		c.endLocked(fmt.Errorf("%w: no socket for %v, and a new peer needed its place (Options.MaxConns is %d)",
			ErrSessionExpired, health.Tenths(lasted), c.m.options.MaxConns))
		c.settleLocked(&fx)
	}
	c.mu.Unlock()
	c.applyApart(&fx)
	return evicted
}

func (c *Conn) noteFault(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.health.NoteFault(err, c.m.clock.Now())
}
