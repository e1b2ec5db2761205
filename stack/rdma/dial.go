package rdma

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// A redial is a failure after which plain TCP may work, on a new connection.
type redial struct{ error }

func (r redial) Unwrap() error { return r.error }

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
	h := &handshake{stack: st, ctx: ctx, control: control, dialer: true}
	s, err := h.run(h.dial)
	if err == nil {
		return s, nil
	}
	_, plainMayWork := errors.AsType[redial](err)
	if !plainMayWork || !st.options.Fallback {
		st.counters.handshakeErrors.Inc()
		return nil, err
	}
	plain, dialErr := st.tcp.Dial(ctx, addr)
	if dialErr != nil {
		return nil, failures{err, dialErr}
	}
	s = fallBack(plain, nil, err.Error())
	st.noteChoice(s)
	return s, nil
}

func (h *handshake) dial() (stack.Socket, error) {
	// A listener that says nothing gets half the time, so that there is some
	// left to say what that may mean, or to fall back.
	patience := h.stack.options.HandshakeTimeout / 2
	if deadline, ok := h.ctx.Deadline(); ok && h.stack.options.Fallback {
		patience = min(patience, time.Until(deadline)/2)
	}
	if err := h.control.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return nil, err
	}
	if h.stack.options.Dialect == DialectCeph {
		return h.dialCeph()
	}
	if _, err := io.WriteString(h.control, wire.DialerGreeting); err != nil {
		return nil, err
	}
	head, err := readWhile(h.control, len(wire.ListenerGreeting), startsWith(wire.ListenerGreeting))
	if string(head) != wire.ListenerGreeting {
		return nil, redial{h.wrongListener(head, err)}
	}
	if err := h.control.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	return h.dialNative()
}

// readWhile reads up to limit bytes, and stops early once they no longer fit.
func readWhile(r io.Reader, limit int, fits func([]byte) bool) ([]byte, error) {
	p := make([]byte, limit)
	n := 0
	for n < limit && fits(p[:n]) {
		more, err := r.Read(p[n:])
		if n += more; err != nil {
			return p[:n], err
		}
	}
	return p[:n], nil
}

// startsWith returns a test of whether some bytes agree with greeting as far as both go.
func startsWith(greeting string) func([]byte) bool {
	return func(p []byte) bool {
		n := min(len(p), len(greeting))
		return string(p[:n]) == greeting[:n]
	}
}

// wrongListener explains an answer that is not the dialect's.
func (h *handshake) wrongListener(head []byte, err error) error {
	const useTCP = "dial it with ms_type=async+posix, or set ms_async_rdma_fallback=true"
	maybe := "it may be plain TCP (" + useTCP + ")"
	if h.stack.options.Dialect == DialectNative {
		maybe += ", or Ceph on async+rdma (set ms_async_rdma_dialect=ceph)"
	}
	switch {
	case h.stack.options.Dialect == DialectCeph && bytes.HasPrefix(head, []byte(wire.Notice)):
		rest, _ := io.ReadAll(io.LimitReader(h.control, 4096)) // as much as came
		line, _, _ := strings.Cut(string(head[len(wire.Notice):])+string(rest), "\n")
		return errors.New(wire.Text([]byte(line)))
	case bytes.HasPrefix(head, []byte("ceph v")):
		return errors.New("the listener is a messenger on plain TCP; " + useTCP)
	case len(head) > 0:
		return fmt.Errorf("the listener is not on the RDMA stack: it answered %q; %s", head, useTCP)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the listener does not answer the RDMA handshake: %w; it may be stopped, or %s", os.ErrDeadlineExceeded, maybe)
	default:
		return fmt.Errorf("the listener hung up on the RDMA handshake (%v); %s", err, maybe) //nolint:errorlint // an io.EOF is no clean end here
	}
}
