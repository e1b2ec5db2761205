package setup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

const (
	// plainSilence is how long a listener with Fallback waits for a greeting.
	// A client that says nothing is plain TCP, and expects the server to speak first.
	plainSilence = time.Second

	// farewell is how long a peer that is turned away gets to read why.
	farewell = 250 * time.Millisecond
)

// ErrPortCheck is a peer that connects and hangs up, as a health check does.
var ErrPortCheck = errors.New("hung up without a word")

// accept tells from its first bytes what the peer is.
func (h *handshake) accept(spoke *atomic.Bool) (stack.Socket, error) {
	if h.Fallback {
		if err := h.control.SetReadDeadline(time.Now().Add(min(plainSilence, h.Timeout/2))); err != nil {
			return nil, err
		}
	}
	// Neither dialect's dialer says more before it has an answer.
	native := startsWith(wire.DialerGreeting)
	head, err := readWhile(h.control, wire.CephRecordSize, func(p []byte) bool {
		spoke.Store(len(p) > 0)
		return len(p) < len(wire.DialerGreeting) && native(p) || wire.StartsCephRecord(p)
	})
	if err := h.control.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	switch {
	case string(head) == wire.DialerGreeting:
		return h.acceptNative()
	case len(head) == wire.CephRecordSize && wire.StartsCephRecord(head):
		return h.acceptCeph(head)
	case len(head) == 0 && !errors.Is(err, os.ErrDeadlineExceeded):
		return nil, ErrPortCheck
	case h.Fallback:
		return FallBack(h.control, head, "the dialer is "+describeClient(head)), nil
	}
	return nil, h.turnAway(fmt.Errorf("this listener uses ms_type=async+rdma, and the dialer is %s; "+
		"dial with ms_type=async+rdma, or set ms_async_rdma_fallback=true at the listener", describeClient(head)))
}

func describeClient(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("ceph v")):
		return "a messenger on plain TCP"
	case bytes.HasPrefix(head, []byte{0x16, 0x03}):
		return "a TLS client"
	case bytes.Contains(head, []byte(" HTTP/")):
		return "an HTTP client"
	default:
		return "a plain TCP client"
	}
}

// turnAway sends reason as a line of text to a peer that does not understand
// StepRefuse, and returns reason.
func (h *handshake) turnAway(reason error) error {
	// Closing with unread bytes would reset the connection, and could lose the line.
	_ = h.control.SetDeadline(time.Now().Add(farewell))
	if _, err := io.WriteString(h.control, wire.Notice+wire.Text([]byte(reason.Error()))+"\n"); err == nil {
		_, _ = io.CopyN(io.Discard, h.control, 64<<10)
	}
	return reason
}
