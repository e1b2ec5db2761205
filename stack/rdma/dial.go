package rdma

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
)

// Dial connects to addr, which is HOST:PORT.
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

func (st *Stack) dial(ctx context.Context, addr string) (stack.Socket, error) {
	control, err := st.tcp.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	s, err := st.setup.Dial(ctx, control)
	if err == nil {
		st.noteChoice(s)
		return s, nil
	}
	if !setup.PlainMayWork(err) || !st.options.Fallback {
		st.counters.HandshakeErrors.Inc()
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
