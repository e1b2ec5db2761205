package setup

import (
	"bytes"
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

// PlainMayWork reports whether a Dial that failed with err may be made again as plain TCP.
func PlainMayWork(err error) bool {
	_, ok := errors.AsType[redial](err)
	return ok
}

func (h *handshake) dial() (stack.Socket, error) {
	if err := h.control.SetReadDeadline(time.Now().Add(h.share(h.ctx, h.Timeout))); err != nil {
		return nil, err
	}
	if h.Ceph {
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

// readWhile reads up to limit bytes, and stops early once fits rejects what it has read.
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
	if !h.Ceph {
		maybe += ", or Ceph on async+rdma (set ms_async_rdma_dialect=ceph)"
	}
	switch {
	case h.Ceph && bytes.HasPrefix(head, []byte(wire.Notice)):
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
