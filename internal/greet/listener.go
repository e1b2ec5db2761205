// Package greet is the listener of a stack that wraps another and has a
// handshake of its own. Each handshake runs on its own goroutine, so a peer that
// stalls delays no other, and both their number and their time are limited.
package greet

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// Options configures a listener's handshakes.
type Options struct {
	Name          string        // of the stack, for errors
	Timeout       time.Duration // for one handshake; defaults to 10 s
	MaxHandshakes int           // at this limit the oldest is aborted; defaults to 1024

	// Shake runs the handshake and owns plain. It returns the socket for Accept, or nil if there is none.
	Shake func(ctx context.Context, plain stack.Socket) stack.Socket
}

type listener struct {
	options  Options
	plain    []stack.Listener
	arrivals chan arrival

	life       context.Context // ends when any of plain is closed
	end        context.CancelFunc
	goroutines sync.WaitGroup

	mu         sync.Mutex
	handshakes list.List // of context.CancelCauseFunc, oldest first, until Accept takes the socket
}

// An arrival is one result for Accept.
type arrival struct {
	socket stack.Socket
	err    error
}

// Listen takes ownership of one or more listeners. The result has the address of the first.
func Listen(options Options, plain ...stack.Listener) stack.Listener {
	options.Timeout = cmp.Or(max(options.Timeout, 0), 10*time.Second)
	options.MaxHandshakes = cmp.Or(max(options.MaxHandshakes, 0), 1024)
	l := &listener{options: options, plain: plain, arrivals: make(chan arrival)}
	l.life, l.end = context.WithCancel(context.Background())
	for _, from := range plain {
		l.goroutines.Go(func() { l.acceptAll(from) })
	}
	return l
}

func (l *listener) Close() (err error) {
	l.end()
	for _, plain := range l.plain {
		err = errors.Join(err, plain.Close())
	}
	l.goroutines.Wait()
	return err
}

func (l *listener) Addr() net.Addr { return l.plain[0].Addr() }

func (l *listener) Accept() (stack.Socket, error) {
	select {
	case a := <-l.arrivals:
		return a.socket, a.err
	case <-l.life.Done():
		return nil, fmt.Errorf("%s: accept: %w", l.options.Name, net.ErrClosed)
	}
}

func (l *listener) acceptAll(from stack.Listener) {
	defer l.end()
	for {
		switch plain, err := from.Accept(); {
		case err == nil:
			ctx, leave := l.enter()
			l.goroutines.Go(func() {
				defer leave()
				l.greet(ctx, plain)
			})
		case errors.Is(err, net.ErrClosed) || !l.deliver(l.life, arrival{err: err}):
			return
		}
	}
}

// enter registers a handshake, and aborts the oldest if there are too many.
func (l *listener) enter() (_ context.Context, leave func()) {
	ctx, evict := context.WithCancelCause(l.life)
	l.mu.Lock()
	defer l.mu.Unlock()
	if most := l.options.MaxHandshakes; l.handshakes.Len() >= most {
		oldest := l.handshakes.Remove(l.handshakes.Front()).(context.CancelCauseFunc)
		oldest(fmt.Errorf("evicted as the oldest of %d (MaxHandshakes): %w", most, os.ErrDeadlineExceeded))
	}
	place := l.handshakes.PushBack(evict)
	return ctx, func() {
		evict(nil)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.handshakes.Remove(place)
	}
}

func (l *listener) greet(ctx context.Context, plain stack.Socket) {
	timeout := l.options.Timeout
	bounded, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done within %v: %w", timeout, os.ErrDeadlineExceeded))
	defer cancel()
	if socket := l.options.Shake(bounded, plain); socket != nil && !l.deliver(ctx, arrival{socket: socket}) {
		socket.Close()
	}
}

func (l *listener) deliver(ctx context.Context, a arrival) bool {
	if ctx.Err() != nil {
		return false // or the select would decide by chance whether Accept gets an evicted socket
	}
	select {
	case l.arrivals <- a:
		return true
	case <-ctx.Done():
		return false
	}
}
