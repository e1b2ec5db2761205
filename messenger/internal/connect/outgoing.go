package connect

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// A target is an address to dial, and the name that msgr2 has for it.
type target struct {
	dial string
	addr denc.Addr // AddrPort is blank until a host name has been resolved
}

// parseTarget takes what a stack takes, or Ceph's v2:IP:PORT/NONCE.
func parseTarget(addr string) (target, error) {
	t := target{dial: addr, addr: denc.Addr{Kind: denc.AddrV2}}
	if strings.HasPrefix(addr, "v1:") && strings.Count(addr, ":") > 1 {
		return t, errors.New("msgr1 is not spoken; use the daemon's v2 address")
	}
	if rest, ok := strings.CutPrefix(addr, "v2:"); ok && strings.Contains(rest, ":") {
		var nonce string
		if t.dial, nonce, ok = strings.Cut(rest, "/"); ok {
			n, err := strconv.ParseUint(nonce, 10, 32)
			if err != nil {
				return t, fmt.Errorf("the nonce after the slash must be a number: %w", err)
			}
			t.addr.Nonce = uint32(n)
		}
	}
	if literal, err := netip.ParseAddrPort(t.dial); err == nil && !literal.Addr().IsUnspecified() {
		t.addr.AddrPort = netip.AddrPortFrom(literal.Addr().Unmap().WithZone(""), literal.Port())
	}
	return t, nil
}

// An outgoing socket has authenticated, and may ask for a session.
type outgoing struct {
	ctx    context.Context
	socket stack.Socket
	shaken *handshake.Result
	unbind func() bool // stops ctx from closing the socket
}

// errUnreachable marks a failure to get a socket at all.
type errUnreachable struct{ error }

func (e errUnreachable) Unwrap() error { return e.error }

// connect dials t, authenticates, and fills in t's address. Until keep is called, the
// socket is closed when ctx ends. needless, if not nil, is called once the address is
// known, and ends the attempt with errWait by returning true.
func (k *Connector) connect(ctx context.Context, t *target, needless func() bool) (*outgoing, error) {
	for shake := k.Handshaker.Dial; ; shake = k.Handshaker.DialWithPendingKey {
		socket, err := k.Stack.Dial(ctx, t.dial)
		if err != nil {
			if errors.Is(err, stack.ErrUntrusted) {
				k.Host.HandshakeFailed(nil, err)
			}
			return nil, errUnreachable{err}
		}
		if !t.addr.AddrPort.IsValid() {
			t.addr.AddrPort = denc.AddrPortOf(socket.RemoteAddr())
		}
		out := &outgoing{ctx: ctx, socket: k.Host.Wrap(socket)}
		out.unbind = context.AfterFunc(ctx, func() { socket.Close() })
		if needless != nil && needless() {
			return nil, k.giveUp(out, errWait)
		}
		if out.shaken, err = shake(out.socket, t.addr); err == nil {
			return out, nil
		}
		if err = k.giveUp(out, err); !errors.Is(err, handshake.ErrTryPendingKey) {
			return nil, err
		}
	}
}

// exchange sends a request, and reads its answer.
func (out *outgoing) exchange(tag msgr2.Tag, payload []byte) (msgr2.Tag, []byte, error) {
	if err := out.shaken.Framer.WriteFrame(tag, payload); err != nil {
		return 0, nil, err
	}
	tag, payload, err := out.shaken.Framer.ReadFrame(msgr2.MaxControlFrame)
	if err == nil {
		out.shaken.Confirm()
	}
	return tag, payload, err
}

// keep frees the socket from its context, unless that has ended.
func (out *outgoing) keep() error {
	out.unbind()
	return context.Cause(out.ctx)
}

// errWait means that the peer's own dial takes precedence.
var errWait = errors.New("the peer is dialling us at the same time")

// giveUp closes the socket, and returns the true cause: when the context
// closed it, err only says that it is closed.
func (k *Connector) giveUp(out *outgoing, err error) error {
	out.unbind()
	out.socket.Close()
	if ended := clock.ContextError(out.ctx); ended != nil && errors.Is(err, handshake.ErrNoGreeting) {
		err = fmt.Errorf("%w: %w", handshake.ErrNoGreeting, ended)
	} else if ended != nil {
		err = ended
	}
	if err != nil && !errors.Is(err, errWait) && !errors.Is(err, errNoNews) && !errors.Is(err, context.Canceled) {
		k.Host.HandshakeFailed(nil, err)
	}
	return err
}
