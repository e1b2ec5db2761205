// Package setup runs the handshakes over TCP that connect two queue pairs. It decides
// the order of the steps and words the errors; its caller creates the queue pairs, as
// [End] values.
//
// In the native dialect the dialer proposes its providers one at a time. For each, the
// two ends exchange Hellos, connect their queue pairs and test the path. Either may
// refuse at any step, and the dialer then proposes the next provider, and finally
// plain TCP if both allow it. The ceph dialect is three fixed records, with no
// negotiation. A listener tells the dialects, and plain TCP clients, apart by their
// first bytes.
package setup

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// The providers that Ceph's handshake, which names none, can mean.
const (
	ibverbsProvider = "ibverbs"
	shmProvider     = "shm"
)

// An End is a socket on a new queue pair. It is connected and then opened, or abandoned.
type End interface {
	stack.Socket

	// Hello describes this end, or after Connect what was agreed.
	Hello() wire.Hello

	// Connect agrees with the peer's proposal, posts the receives and connects the queue pair.
	Connect(peer wire.Hello, dialer bool) error

	// Answer follows the listener's Hello. If the two agreed on rdma_cm it takes
	// the call, which the dialer makes in Established.
	Answer(context.Context) error

	// Established follows both ends' Connect.
	Established(context.Context) error

	// SendProof and CheckProof follow Established, if the two agreed on a proof.
	SendProof(context.Context) error
	CheckProof(context.Context) error

	// Open ends the handshake. passed are the providers that did not work.
	Open(passed Failures) error

	Abandon()
}

// A Config is one end's side of a handshake.
type Config struct {
	Providers []string // in order of preference
	Ceph      bool     // Dial speaks the ceph dialect
	Fallback  bool
	Window    int
	Timeout   time.Duration

	// NewEnd makes a queue pair. window is the most that the handshake can agree
	// on, and 0 in the ceph dialect. The provider's name may be the peer's word.
	NewEnd func(control stack.Socket, provider string, window int) (End, error)

	dead deadPaths
}

// pathPatience is how long a step may wait for the fabric. It is longer than a
// device's default retries, yet allows a fallback within three seconds.
const pathPatience = 2500 * time.Millisecond

// Patiently returns the context of a step that waits for the fabric.
func (c *Config) Patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	patience := pathPatience
	if !c.Fallback && len(c.Providers) == 1 {
		patience = c.Timeout // there is nothing else to try
	}
	patience = c.share(ctx, patience)
	return context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer within %v", patience.Round(time.Millisecond)))
}

// share limits most to half of the handshake's time, leaving the rest for explaining a
// timeout or for falling back.
func (c *Config) share(ctx context.Context, most time.Duration) time.Duration {
	if deadline, ok := ctx.Deadline(); ok && c.Fallback {
		most = min(most, time.Until(deadline)/2)
	}
	return min(most, c.Timeout/2)
}

// Failures are the reasons why each provider could not be used.
type Failures []error

// Unwrap returns them all.
func (f Failures) Unwrap() []error { return f }

func (f Failures) Error() string {
	lines := make([]string, len(f))
	for i, err := range f {
		lines[i] = err.Error()
	}
	return strings.Join(lines, "; ")
}

// A handshake sets up one connection, on either end and in either dialect.
type handshake struct {
	*Config
	ctx       context.Context
	control   stack.Socket
	dialer    bool
	remembers bool     // the peer is a dialer that knows StepDeadPath
	passed    Failures // the providers that were tried and did not work
}

// Dial shakes hands as the dialer, until ctx ends. It returns an End that is open,
// or control as a fallback; or else it closes control.
func (c *Config) Dial(ctx context.Context, control stack.Socket) (stack.Socket, error) {
	h := &handshake{Config: c, ctx: ctx, control: control, dialer: true}
	return h.run(h.dial)
}

// Accept is Dial for the listener. It sets spoke once the peer has sent a byte.
func (c *Config) Accept(ctx context.Context, control stack.Socket, spoke *atomic.Bool) (stack.Socket, error) {
	h := &handshake{Config: c, ctx: ctx, control: control}
	return h.run(func() (stack.Socket, error) { return h.accept(spoke) })
}

func (h *handshake) run(exchange func() (stack.Socket, error)) (stack.Socket, error) {
	stop := context.AfterFunc(h.ctx, func() { h.control.Close() })
	result, err := exchange()
	if !stop() {
		err = context.Cause(h.ctx)
	}
	if err == nil {
		err = h.control.SetDeadline(time.Time{})
	}
	if s, ok := result.(End); ok {
		if err == nil {
			err = s.Open(h.passed)
		}
		if err != nil {
			s.Abandon()
		}
	}
	if err != nil {
		h.control.Close()
		return nil, err
	}
	return result, nil
}
