package mtls

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A listener shakes hands with each peer on a goroutine of its own.
type listener struct {
	stack    *Stack
	plain    stack.Listener
	arrivals chan arrival

	life       context.Context // ends when plain is closed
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

func newListener(s *Stack, plain stack.Listener) *listener {
	l := &listener{stack: s, plain: plain, arrivals: make(chan arrival)}
	l.life, l.end = context.WithCancel(context.Background())
	l.goroutines.Go(l.acceptAll)
	return l
}

func (l *listener) Close() error {
	l.end()
	defer l.goroutines.Wait()
	return l.plain.Close()
}

func (l *listener) Addr() net.Addr { return l.plain.Addr() }

func (l *listener) Accept() (stack.Socket, error) {
	select {
	case a := <-l.arrivals:
		return a.socket, a.err
	case <-l.life.Done():
		return nil, fmt.Errorf("mtls: accept: %w", net.ErrClosed)
	}
}

func (l *listener) acceptAll() {
	defer l.end()
	for {
		switch plain, err := l.plain.Accept(); {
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

// enter counts a handshake, in place of the oldest if there are too many.
func (l *listener) enter() (_ context.Context, leave func()) {
	ctx, evict := context.WithCancelCause(l.life)
	l.mu.Lock()
	defer l.mu.Unlock()
	if most := l.stack.options.MaxHandshakes; l.handshakes.Len() >= most {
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
	timeout := l.stack.options.HandshakeTimeout
	bounded, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not done within %v: %w", timeout, os.ErrDeadlineExceeded))
	defer cancel()
	socket, err := l.stack.credentials.Server(bounded, plain)
	if errors.Is(err, io.EOF) {
		return // a health check
	} else if err != nil {
		socket = failed{plain, err}
	}
	if !l.deliver(ctx, arrival{socket: socket}) {
		socket.Close()
	}
}

func (l *listener) deliver(ctx context.Context, a arrival) bool {
	select {
	case l.arrivals <- a:
		return true
	case <-ctx.Done():
		return false
	}
}

// A failed socket is closed, and has only its addresses and the reason to give.
type failed struct {
	stack.Socket
	err error
}

func (f failed) Read([]byte) (int, error)                                    { return 0, f.err }
func (f failed) ReadBuffers(dst stack.Buffers, _ int) (stack.Buffers, error) { return dst, f.err }
func (f failed) Write([]byte) (int, error)                                   { return 0, f.err }
func (f failed) WriteBuffers(stack.Buffers) (int64, error)                   { return 0, f.err }
func (f failed) TryWriteBuffers(stack.Buffers) (int64, error)                { return 0, f.err }
func (f failed) SetDeadline(time.Time) error                                 { return nil }
func (f failed) SetReadDeadline(time.Time) error                             { return nil }
func (f failed) SetWriteDeadline(time.Time) error                            { return nil }
