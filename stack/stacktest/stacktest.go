// Package stacktest provides test support for transports and for the code that runs on them.
//
// [Run] is a conformance suite for implementations of [stack.Stack]. [Network] is an
// in-memory network that can cut, stall, delay and corrupt connections, for testing
// how a service handles faults. It works with testing/synctest.
package stacktest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/asyncmsgr/msgr/stack"
)

// patience only limits how long a failing check hangs, so it is generous enough for a
// loaded, emulated machine.
const patience = 2 * time.Minute

// Run checks, in subtests of t, that sockets dialed from dialer to listener meet the
// contracts of package stack and of [net.Conn]. dialer and listener may be the same
// Stack. addr is the address to listen on: use a host that dialer can reach, and port
// 0.
//
// Run closes both stacks in its last subtest. Another subtest counts the process's
// goroutines and file descriptors, so do not call Run from a parallel test.
func Run(t *testing.T, dialer, listener stack.Stack, addr string) {
	t.Helper()
	under := subject{dialer, listener, addr}
	t.Run("NetConn", func(t *testing.T) {
		nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
			f := &fixture{subject: under}
			near, far, err := f.pair()
			if err != nil {
				f.close()
			}
			return near, far, f.close, err
		})
	})
	for _, c := range checks() {
		t.Run(c.name, func(t *testing.T) {
			if err := c.run(under, patience); err != nil {
				t.Error(err)
			}
		})
	}
}

type subject struct {
	dialer, listener stack.Stack
	addr             string
}

type check struct {
	name string
	body func(*fixture) error
}

func checks() []check {
	return []check{
		{"AddressesAndStatus", onPair(addressesAndStatus)},
		{"ContextBoundsOnlyTheCall", contextBoundsOnlyTheCall},
		{"ConcurrentDials", concurrentDials},
		{"AnyMixOfCallsGivesTheSameBytes", onPair(anyMixOfCalls)},
		{"ReadTimeoutLosesNothing", onPair(readTimeoutLosesNothing)},
		{"HeldBuffersNeverStopTheStream", onPair(heldBuffersNeverStopTheStream)},
		{"ManyPieces", onPair(manyPieces)},
		{"TryWriteNeverWaits", onPair(tryWriteNeverWaits)},
		{"CountedBuffersComeBackOnce", countedBuffersComeBackOnce},
		{"StuckSocketDelaysNoOther", stuckSocketDelaysNoOther},
		{"CloseDeliversWhatWasWritten", closeDeliversWhatWasWritten},
		{"CloseInterrupts", onPair(closeInterrupts)},
		{"ListenerClose", listenerClose},
		{"ClosedSocketsLeaveNothing", closedSocketsLeaveNothing},
		{"StackClose", stackClose}, // must be last
	}
}

func onPair(body func(near, far stack.Socket) error) func(*fixture) error {
	return func(f *fixture) error {
		near, far, err := f.pair()
		if err != nil {
			return err
		}
		return body(near, far)
	}
}

func (c check) run(under subject, limit time.Duration) error {
	f := &fixture{subject: under, limit: limit}
	result := start(func() error {
		defer f.close()
		return c.body(f)
	})
	select {
	case err := <-result:
		return err
	case <-time.After(limit):
		go f.close() // it may hang too
		return fmt.Errorf("still waiting after %v", limit)
	}
}

// A fixture makes one check's listeners and sockets, and closes them after it.
type fixture struct {
	subject
	limit time.Duration

	mu     sync.Mutex
	closes []func() error
}

func (f *fixture) atEnd(close func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closes = append(f.closes, close)
}

func (f *fixture) close() {
	f.mu.Lock()
	closes := f.closes
	f.closes = nil
	f.mu.Unlock()
	for _, close := range closes {
		_ = close() // a second Close may fail
	}
}

func (f *fixture) listen(ctx context.Context) (stack.Listener, error) {
	l, err := f.listener.Listen(ctx, f.addr)
	if err != nil {
		return nil, fmt.Errorf("Listen(%q): %w", f.addr, err)
	}
	f.atEnd(l.Close)
	return l, nil
}

func (f *fixture) connect(ctx context.Context, l stack.Listener) (near, far stack.Socket, err error) {
	accepted := start(func() (err error) {
		if far, err = l.Accept(); err == nil {
			f.atEnd(far.Close)
		}
		return err
	})
	if near, err = f.dialer.Dial(ctx, l.Addr().String()); err != nil {
		_ = l.Close()
		return nil, nil, fmt.Errorf("Dial(%q): %w; Accept then gave: %s", l.Addr(), err, fmt.Sprint(<-accepted))
	}
	f.atEnd(near.Close)
	if err := <-accepted; err != nil {
		return nil, nil, fmt.Errorf("no socket from Accept: %w", err)
	}
	return near, far, nil
}

// pair returns a dialed socket and the accepted one.
func (f *fixture) pair() (near, far stack.Socket, err error) {
	l, err := f.listen(context.Background())
	if err != nil {
		return nil, nil, err
	}
	return f.connect(context.Background(), l)
}

// eventually polls until cond returns nil, and returns its last error if it never does.
func (f *fixture) eventually(cond func() error) error {
	for deadline := time.Now().Add(f.limit / 2); ; time.Sleep(time.Millisecond) {
		if err := cond(); err == nil || passed(deadline) {
			return err
		}
	}
}

func start(task func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- task() }()
	return result
}

// together runs tasks at once. It returns at the first failure, since the
// others may then wait until their sockets are closed.
func together(tasks ...func() error) error {
	results := make(chan error, len(tasks))
	for _, task := range tasks {
		go func() { results <- task() }()
	}
	for range tasks {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}

func wantError(call string, got, want error) error {
	if !errors.Is(got, want) {
		return fmt.Errorf("%s: got error %q, want %q", call, fmt.Sprint(got), want.Error())
	}
	return nil
}
