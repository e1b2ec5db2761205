// Package balance keeps a connection to each address of a target, and hands them out round-robin.
//
// One goroutine, a "seeker", resolves each name, and one dials each address. Both retry
// with backoff. When the last connection is lost, a new "round" begins: every seeker
// retries at once, since what failed earlier may work now. A fail-fast call fails only
// when all of them have failed in the current round.
package balance

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Conn is a connection that a Pool hands out.
type Conn interface {
	// Acquire counts one more call, unless the Conn is retired.
	Acquire() bool
	// Retire makes the Conn take no more calls, and close after its last.
	Retire()
	// Retired is closed once it takes no more, for whatever reason.
	Retired() <-chan struct{}
}

// Options configures a Pool. Every field is needed.
type Options[C Conn] struct {
	Endpoints                  []string // from ParseTarget
	Dial                       func(ctx context.Context, addr string) (C, error)
	LookupHost                 func(ctx context.Context, host string) ([]string, error)
	InitialBackoff, MaxBackoff time.Duration
}

// ErrClosed is Pick's error after Close.
var ErrClosed = errors.New("the client is closed")

// A Pool is safe for concurrent use. It does nothing before its first Pick.
type Pool[C Conn] struct {
	options Options[C]
	life    context.Context
	stop    context.CancelFunc
	tasks   sync.WaitGroup

	ready atomic.Pointer[[]*seeker[C]] // those with a connection; written under mu
	turn  atomic.Uint32

	mu      sync.Mutex // guards the rest, and each seeker's failure
	started bool
	round   int
	seekers []*seeker[C]
	changed chan struct{} // closed and replaced when a waiting Pick should look again
}

// A seeker is the goroutine of one name or address.
type seeker[C Conn] struct {
	hurry chan struct{} // capacity 1; cuts a pause short
	conn  atomic.Pointer[C]

	triedIn int   // the round in which its last finished attempt began
	err     error // of that attempt
}

// New returns a Pool, which the caller must close.
func New[C Conn](o Options[C]) *Pool[C] {
	p := &Pool[C]{options: o, round: 1, changed: make(chan struct{})}
	p.life, p.stop = context.WithCancel(context.Background())
	p.ready.Store(new([]*seeker[C]))
	p.turn.Store(rand.Uint32()) // or every client's first call would go to one server
	return p
}

// Close retires every connection, and waits for the Pool's goroutines.
func (p *Pool[C]) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.tasks.Wait()
}

// TryPick acquires the connection whose turn it is, if there is one.
func (p *Pool[C]) TryPick() (conn C, ok bool) {
	ready := *p.ready.Load()
	var turn uint32
	if len(ready) > 1 {
		turn = p.turn.Add(1)
	}
	for i := range uint32(len(ready)) {
		if c := ready[(turn+i)%uint32(len(ready))].conn.Load(); c != nil && (*c).Acquire() {
			return *c, true
		}
	}
	return conn, false
}

// Only returns the connection, not acquired, if there is exactly one.
func (p *Pool[C]) Only() (conn C, ok bool) {
	if ready := *p.ready.Load(); len(ready) == 1 {
		if c := ready[0].conn.Load(); c != nil {
			return *c, true
		}
	}
	return conn, false
}

// Pick acquires a connection. If there is none, it waits until ctx ends or, unless patient
// is set, until every address has failed. The error is then the latest reason for having
// no connection, or ErrClosed.
func (p *Pool[C]) Pick(ctx context.Context, patient bool) (conn C, err error) {
	for {
		p.mu.Lock()
		p.startLocked()
		changed := p.changed
		exhausted, why := p.failureLocked()
		p.mu.Unlock()
		if conn, ok := p.TryPick(); ok {
			return conn, nil
		}
		if exhausted && !patient && p.life.Err() == nil {
			return conn, why
		}
		select {
		case <-changed:
		case <-p.life.Done():
			return conn, ErrClosed
		case <-ctx.Done():
			return conn, cmp.Or(why, errors.New("still connecting"))
		}
	}
}

func (p *Pool[C]) startLocked() {
	if p.started {
		return
	}
	p.started = true
	for _, endpoint := range p.options.Endpoints {
		if host, port, isName := splitName(endpoint); isName {
			p.goLocked(func(s *seeker[C]) { p.resolve(s, host, port) })
		} else {
			p.goLocked(func(s *seeker[C]) { p.dial(p.life, s, endpoint, nil) })
		}
	}
}

// goLocked starts a seeker.
func (p *Pool[C]) goLocked(seek func(*seeker[C])) {
	if p.life.Err() != nil {
		return
	}
	s := &seeker[C]{hurry: make(chan struct{}, 1)}
	p.seekers = append(p.seekers, s)
	p.tasks.Go(func() {
		seek(s)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.seekers = slices.DeleteFunc(p.seekers, func(other *seeker[C]) bool { return other == s })
		p.publishLocked()
	})
}

// failureLocked reports whether this round has brought no connection, and why one failed.
func (p *Pool[C]) failureLocked() (exhausted bool, why error) {
	exhausted = true
	for _, s := range p.seekers {
		exhausted = exhausted && s.triedIn == p.round && s.conn.Load() == nil
		why = cmp.Or(s.err, why)
	}
	return exhausted && why != nil, why
}

// begin returns the round of an attempt that begins now.
func (p *Pool[C]) begin(s *seeker[C]) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-s.hurry:
	default:
	}
	return p.round
}

// report records how an attempt ended, or that its connection did.
func (p *Pool[C]) report(s *seeker[C], round int, conn *C, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.triedIn, s.err = round, err
	s.conn.Store(conn)
	p.publishLocked()
}

func (p *Pool[C]) publishLocked() {
	var ready []*seeker[C]
	for _, s := range p.seekers {
		if s.conn.Load() != nil {
			ready = append(ready, s)
		}
	}
	if before := p.ready.Swap(&ready); len(ready) == 0 && len(*before) > 0 {
		p.round++
		for _, s := range p.seekers {
			s.wake()
		}
	}
	close(p.changed)
	p.changed = make(chan struct{})
}

func (s *seeker[C]) wake() {
	if s == nil {
		return
	}
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}
