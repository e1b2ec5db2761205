package stacktest

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/stack"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNetworkPassesTheSuite(t *testing.T) {
	n := NewNetwork(0)
	Run(t, n.Host(alice), n.Host(bob), bob+":0")
}

// A brokenStack puts a fault into every socket.
type brokenStack struct {
	stack.Stack
	fault fault
}

// A fault replaces some methods of a socket, and is given the sound one.
type fault struct {
	readBuffers func(s stack.Socket, dst stack.Buffers, limit int) (stack.Buffers, error)
	write, try  func(s stack.Socket, src stack.Buffers) (int64, error)
	close       func(s stack.Socket) error
	dialed      func(ctx context.Context, s stack.Socket)
	staysOpen   bool
}

func (b brokenStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	s, err := b.Stack.Dial(ctx, addr)
	if err == nil && b.fault.dialed != nil {
		b.fault.dialed(ctx, s)
	}
	return brokenSocket{s, b.fault}, err
}

func (b brokenStack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	l, err := b.Stack.Listen(ctx, addr)
	return brokenListener{l, b.fault}, err
}

func (b brokenStack) Close() error {
	if b.fault.staysOpen {
		return nil
	}
	return b.Stack.Close()
}

type brokenListener struct {
	stack.Listener
	fault fault
}

func (l brokenListener) Accept() (stack.Socket, error) {
	s, err := l.Listener.Accept()
	return brokenSocket{s, l.fault}, err
}

type brokenSocket struct {
	stack.Socket
	fault fault
}

func (s brokenSocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if s.fault.readBuffers != nil {
		return s.fault.readBuffers(s.Socket, dst, limit)
	}
	return s.Socket.ReadBuffers(dst, limit)
}

func (s brokenSocket) WriteBuffers(src stack.Buffers) (int64, error) {
	if s.fault.write != nil {
		return s.fault.write(s.Socket, src)
	}
	return s.Socket.WriteBuffers(src)
}

func (s brokenSocket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if s.fault.try != nil {
		return s.fault.try(s.Socket, src)
	}
	return s.Socket.TryWriteBuffers(src)
}

func (s brokenSocket) Close() error {
	if s.fault.close != nil {
		return s.fault.close(s.Socket)
	}
	return s.Socket.Close()
}

func TestSuiteCatchesBrokenStacks(t *testing.T) {
	type (
		sock = stack.Socket
		bufs = stack.Buffers
	)
	for name, tt := range map[string]struct {
		check string
		fault fault
	}{
		"ignores the limit": {"AnyMixOfCallsGivesTheSameBytes", fault{
			readBuffers: func(s sock, dst bufs, limit int) (bufs, error) { return s.ReadBuffers(dst, limit+1) }}},
		"overwrites dst": {"AnyMixOfCallsGivesTheSameBytes", fault{
			readBuffers: func(s sock, dst bufs, limit int) (bufs, error) { return s.ReadBuffers(dst[:0], limit) }}},
		"consumes src": {"AnyMixOfCallsGivesTheSameBytes", fault{
			write: func(s sock, src bufs) (int64, error) { defer clear(src); return s.WriteBuffers(src) }}},
		"reads borrowed memory late": {"AnyMixOfCallsGivesTheSameBytes", fault{
			try: func(s sock, src bufs) (int64, error) {
				go func() {
					time.Sleep(time.Nanosecond)
					_, _ = s.WriteBuffers(src)
				}()
				return int64(src.Len()), nil
			}}},
		"appends and fails": {"ReadTimeoutLosesNothing", fault{
			readBuffers: func(s sock, dst bufs, limit int) (bufs, error) {
				dst, err := s.ReadBuffers(dst, limit)
				return append(dst, stack.Buffer{}), err
			}}},
		"reuses lent memory": {"HeldBuffersNeverStopTheStream", fault{
			readBuffers: func(s sock, dst bufs, limit int) (bufs, error) {
				p := make([]byte, min(limit, 64<<10))
				defer clear(p)
				n, err := s.Read(p)
				return append(dst, stack.Borrow(p[:n])), err
			}}},
		"stops at IOV_MAX": {"ManyPieces", fault{
			write: func(s sock, src bufs) (int64, error) { return s.WriteBuffers(src[:min(len(src), 1024)]) }}},
		"waits in TryWriteBuffers": {"TryWriteNeverWaits", fault{try: sock.WriteBuffers}},
		"keeps a reference on failure": {"CountedBuffersComeBackOnce", fault{
			write: func(s sock, src bufs) (int64, error) {
				n, err := s.WriteBuffers(src)
				if err != nil {
					src[0].Retain()
				}
				return n, err
			}}},
		"releases the caller's reference": {"CountedBuffersComeBackOnce", fault{
			write: func(s sock, src bufs) (int64, error) {
				n, err := s.WriteBuffers(src)
				if err != nil {
					src.Release()
				}
				return n, err
			}}},
		"drops bytes at Close": {"CloseDeliversWhatWasWritten", fault{
			close: func(s sock) error { s.(*socket).host.network.Cut(alice, bob); return s.Close() }}},
		"takes its own Close for the peer's": {"CloseInterrupts", fault{
			readBuffers: func(s sock, dst bufs, limit int) (bufs, error) {
				dst, err := s.ReadBuffers(dst, limit)
				if err != nil {
					err = io.EOF
				}
				return dst, err
			}}},
		"ends with the dial's context": {"ContextBoundsOnlyTheCall", fault{
			dialed: func(ctx context.Context, s sock) { context.AfterFunc(ctx, func() { s.Close() }) }}},
		"leaks a goroutine": {"ClosedSocketsLeaveNothing", fault{
			dialed: func(context.Context, sock) { go time.Sleep(time.Hour) }}},
		"outlives its Close": {"StackClose", fault{staysOpen: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				all := checks()
				c := all[slices.IndexFunc(all, func(c check) bool { return c.name == tt.check })]
				run := func(f fault) error {
					n := NewNetwork(0)
					dialer, listener := n.Host(alice), n.Host(bob)
					err := c.run(subject{brokenStack{dialer, f}, brokenStack{listener, f}, bob + ":0"}, time.Second)
					err = errors.Join(err, dialer.Close(), listener.Close())
					time.Sleep(2 * time.Hour)
					return err
				}
				if err := run(fault{}); err != nil {
					t.Errorf("%s fails without the fault: %v", c.name, err)
				}
				if run(tt.fault) == nil {
					t.Errorf("%s passes", c.name)
				}
			})
		})
	}
}
