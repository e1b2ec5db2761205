package rdma

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
)

// Dial connects to addr, the HOST:PORT that the peer listens on. It gives up when ctx
// ends, or after [Options.HandshakeTimeout]. With [Options.Fallback] the socket may
// use TCP; its Status says which provider was chosen, and why.
func (st *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	if err := st.beginTask(func() {}); err != nil {
		return nil, err
	}
	defer st.tasks.Done()
	ctx, cancel := st.handshakeContext(ctx)
	defer cancel(nil)

	s, err := st.dial(ctx, addr)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("rdma: dial %s: %w", addr, err)
	}
	return s, nil
}

// handshakeContext ends with parent, with the stack, or at the handshake's deadline.
func (st *Stack) handshakeContext(parent context.Context) (context.Context, context.CancelCauseFunc) {
	limit := st.options.HandshakeTimeout
	ctx, cancel := context.WithCancelCause(parent)
	stop := context.AfterFunc(st.closing, func() { cancel(errStackClosed) })
	timer := time.AfterFunc(limit, func() {
		cancel(fmt.Errorf("the handshake did not finish within %v: %w", limit, os.ErrDeadlineExceeded))
	})
	return ctx, func(cause error) {
		stop()
		timer.Stop()
		cancel(cause)
	}
}

// dialRDMA also reports whether plain TCP may work after its error.
func (st *Stack) dialRDMA(ctx context.Context, addr string) (_ stack.Socket, plainMayWork bool, _ error) {
	s, err := st.callCeph(ctx, addr)
	plainMayWork = true
	if s == nil && err == nil {
		control, dialErr := st.tcp.Dial(ctx, addr)
		if dialErr != nil {
			return nil, false, dialErr
		}
		s, err = st.setup.Dial(ctx, control)
		plainMayWork = setup.PlainMayWork(err)
	}
	if plainMayWork = plainMayWork && st.options.Fallback; err != nil && !plainMayWork {
		st.counters.HandshakeErrors.Inc()
	}
	return s, plainMayWork, err
}

func (st *Stack) dial(ctx context.Context, addr string) (stack.Socket, error) {
	s, plainMayWork, err := st.dialRDMA(ctx, addr)
	if err == nil {
		st.noteChoice(s)
		return s, nil
	}
	if !plainMayWork {
		return nil, err
	}
	plain, dialErr := st.tcp.Dial(ctx, addr)
	if dialErr != nil {
		return nil, setup.Failures{err, dialErr}
	}
	s = setup.FallBack(plain, nil, err.Error())
	st.noteChoice(s)
	return s, nil
}
