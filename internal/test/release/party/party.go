// Package party is one end of a test between two versions of msgr.
//
// It is compiled against this tree and against every release, so it may use
// only the public API of the oldest.
package party

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// Entity is the name of every Party.
const Entity = "client.test"

// A Config is what differs from the default options.
type Config struct {
	Shm       bool
	Keyring   string // a file with Entity's key, for secure mode
	Delivery  messenger.Delivery
	RecvBytes int
}

// A Party is a Messenger that listens on loopback and has one Conn. It checks all that it receives.
type Party struct {
	Messenger *messenger.Messenger
	stack     stack.Stack
	loads     sync.WaitGroup

	mu     sync.Mutex // guards the rest
	conn   *messenger.Conn
	status Status
}

// A Status is what a Party has seen so far.
type Status struct {
	Addr string             // that it listens on
	Conn messenger.ConnDump // zero until it has one

	Ended      string // why the Conn ended, if it has
	PeerClosed bool   // that was ErrPeerClosed

	Notes, Ran     int // the peer's Sends and Calls that the Handler took
	Sent, Answered int // our Sends and Calls that succeeded

	Running int    // goroutines of a Load that have not finished
	Failure string // the first error of a Send or Call
	Wrong   string // the first message that was not as it should be
}

// A Wrapper puts a stack that an older release lacks on top of a Party's.
type Wrapper func(stack.Stack) (stack.Stack, error)

// New returns a Party, which the caller must close.
func New(config Config, wrappers ...Wrapper) (_ *Party, err error) {
	p := &Party{stack: posix.New(posix.Options{})}
	o := messenger.Options{
		Name: Entity, Handler: p.handle, OnEvent: p.onEvent,
		Policy: func(messenger.Peer) messenger.Policy {
			return messenger.Policy{Delivery: config.Delivery, RecvBytes: config.RecvBytes}
		},
		Logger:         slog.New(slog.DiscardHandler),
		InitialBackoff: time.Millisecond, MaxBackoff: 20 * time.Millisecond,
	}
	if config.Keyring != "" {
		if o.Security.Keyring, err = cephx.LoadKeyring(config.Keyring); err != nil {
			return nil, err
		}
	}
	if config.Shm {
		if p.stack, err = rdma.New(rdma.Options{Provider: rdma.ProviderShm, Logger: o.Logger}); err != nil {
			return nil, err
		}
	}
	for _, wrap := range wrappers {
		wrapped, err := wrap(p.stack)
		if err != nil {
			return nil, errors.Join(err, p.stack.Close())
		}
		p.stack = wrapped
	}
	o.Stack = p.stack
	if p.Messenger, err = messenger.New(o); err != nil {
		return nil, errors.Join(err, p.stack.Close())
	}
	addr, err := p.Messenger.Listen(context.Background(), "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.update(func(s *Status) { s.Addr = addr.String() })
	return p, nil
}

// Close ends the Messenger, and waits for any Load.
func (p *Party) Close() error {
	err := p.Messenger.Close()
	p.loads.Wait()
	return errors.Join(err, p.stack.Close())
}

// A Command is what a test asks of a Party. Its zero fields ask nothing.
type Command struct {
	Dial           string // an address
	SocketFailures int    // as in messenger.Faults
	Start          *Load
	CloseConn      bool
}

// Do carries out c, and returns the Status after it. It does not wait for a Load.
func (p *Party) Do(c Command) (Status, error) {
	var err error
	switch {
	case c.Dial != "":
		var conn *messenger.Conn
		if conn, err = p.Messenger.Dial(context.Background(), c.Dial); err == nil {
			p.adopt(conn)
		}
	case c.SocketFailures != 0:
		err = p.Messenger.SetFaults(messenger.Faults{SocketFailures: c.SocketFailures})
	case c.Start != nil:
		p.start(*c.Start)
	case c.CloseConn:
		err = p.Conn().Close()
	}
	return p.snapshot(), err
}

// Conn returns the Party's Conn, or nil before it has one.
func (p *Party) Conn() *messenger.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.conn
}

func (p *Party) adopt(c *messenger.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil && p.conn != c {
		keepFirst(&p.status.Wrong, errors.New("a second Conn"))
	}
	p.conn = c
}

func (p *Party) onEvent(_ context.Context, c *messenger.Conn, e messenger.Event) {
	if e == messenger.Accepted {
		p.adopt(c)
	}
}

func (p *Party) update(change func(*Status)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.status)
}

func (p *Party) snapshot() Status {
	p.mu.Lock()
	s, c := p.status, p.conn
	p.mu.Unlock()
	if c == nil {
		return s
	}
	s.Conn = c.Dump()
	if err := c.Err(); err != nil {
		s.Ended, s.PeerClosed = err.Error(), errors.Is(err, messenger.ErrPeerClosed)
	}
	return s
}

func keepFirst(first *string, err error) {
	if *first == "" && err != nil {
		*first = err.Error()
	}
}
