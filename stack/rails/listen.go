package rails

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/greet"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// A dialer that is silent for this long is assumed to have no rails, and to be waiting for us to speak.
const helloWait = 3 * time.Second

// A listener holds the state that the handshakes of one Listen share.
type listener struct {
	stack     *Stack
	endpoints []netip.AddrPort // one for each rail
}

// Listen listens at addr, and on each rail that addr does not cover: at the same
// port if that is free. A listener on loopback opens no rail to other hosts.
func (st *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	main, err := st.under.Listen(ctx, addr)
	if err != nil {
		return nil, err
	}
	l, bound, all := &listener{stack: st}, denc.AddrPortOf(main.Addr()), []stack.Listener{main}
	for _, rail := range st.options.Rails {
		at, ip := netip.AddrPortFrom(rail.Addr(), bound.Port()), bound.Addr()
		if ip.IsLoopback() && !at.Addr().IsLoopback() {
			continue
		}
		if covered := at == bound || ip.IsUnspecified() && (ip.Is6() || at.Addr().Is4()); !covered {
			extra, err := st.under.Listen(ctx, at.String())
			if errors.Is(err, syscall.EADDRINUSE) {
				extra, err = st.under.Listen(ctx, netip.AddrPortFrom(at.Addr(), 0).String())
			}
			if errors.Is(err, syscall.EADDRNOTAVAIL) {
				st.options.Logger.Warn("rails: listening without a rail whose address this host does not have", "rail", at.Addr().String())
				continue
			} else if err != nil {
				for _, opened := range all {
					opened.Close()
				}
				return nil, fmt.Errorf("rails: the rail %v: %w", at.Addr(), err)
			}
			all, at = append(all, extra), denc.AddrPortOf(extra.Addr())
		}
		l.endpoints = append(l.endpoints, at)
	}
	return greet.Listen(greet.Options{Name: "rails", Timeout: st.options.HandshakeTimeout, MaxHandshakes: st.options.MaxHandshakes, Shake: l.accept}, all...), nil
}

// accept runs the handshake. It returns nil if plain joined an existing socket, or if
// the handshake failed, which the dialer reports.
func (l *listener) accept(ctx context.Context, plain stack.Socket) (accepted stack.Socket) {
	err := shake(ctx, plain, func() (err error) {
		accepted, err = l.answer(ctx, plain)
		return err
	})
	if err == nil {
		return accepted
	}
	if plain.Close(); accepted != nil {
		accepted.Close()
	}
	return nil
}

var errRefused = errors.New("refused")

func (l *listener) answer(ctx context.Context, plain stack.Socket) (stack.Socket, error) {
	wait := helloWait
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // a silent dialer must be accepted before the handshake times out
	}
	if err := plain.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return nil, err
	}
	head, notRails := wire.ReadMagic(plain)
	if err := plain.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	if errors.Is(notRails, wire.ErrNotRails) || errors.Is(notRails, os.ErrDeadlineExceeded) || errors.Is(notRails, io.EOF) {
		return greet.Unread(plain, head), nil
	} else if notRails != nil {
		return nil, notRails
	}
	switch hello, err := wire.ReadHello(plain); {
	case err != nil:
		return nil, err
	case hello.Verb == wire.Join:
		return nil, l.stack.join(plain, hello)
	case hello.Verb == wire.Open && len(hello.Endpoints) == 0:
		return l.open(plain, hello, plain.LocalAddr())
	case hello.Verb == wire.Open && slices.Contains(l.endpoints, hello.Endpoints[0]):
		return l.open(plain, hello, net.TCPAddrFromAddrPort(hello.Endpoints[0]))
	}
	return nil, refuse(plain)
}

func refuse(plain stack.Socket) error {
	return errors.Join(errRefused, say(plain, wire.Hello{Verb: wire.Refused}))
}

func say(plain stack.Socket, hello wire.Hello) error {
	_, err := plain.Write(hello.Append(nil))
	return err
}

func (l *listener) open(plain stack.Socket, hello wire.Hello, local net.Addr) (stack.Socket, error) {
	welcome := wire.Hello{Verb: wire.Welcome}
	shared := slices.DeleteFunc(slices.Clone(l.endpoints), func(a netip.AddrPort) bool { return !railTo(hello.Rails, a.Addr()).IsValid() })
	paths, spare := pair(hello.Rails, shared, path{denc.AddrPortOf(plain.RemoteAddr()).Addr(), denc.AddrPortOf(plain.LocalAddr())})
	if len(paths) == 1 {
		return plain, say(plain, welcome)
	}
	welcome.Endpoints = shared
	_, _ = rand.Read(welcome.Token[:]) // it never fails
	s, err := l.stack.newSocket(local, plain.RemoteAddr(), welcome.Token, false)
	if err != nil {
		return nil, err
	}
	if err := say(plain, welcome); err != nil {
		s.Close()
		return nil, err
	}
	return s, s.admit(plain, wire.Hello{}, spare)
}

func (st *Stack) join(plain stack.Socket, hello wire.Hello) error {
	st.mu.Lock()
	s := st.tokens[hello.Token]
	st.mu.Unlock()
	if s == nil || s.life.Err() != nil {
		return refuse(plain)
	}
	if err := say(plain, wire.Hello{Verb: wire.Welcome}); err != nil {
		return err
	}
	return s.admit(plain, hello, false)
}

// admit makes plain a rail of a listener's socket.
func (s *socket) admit(plain stack.Socket, hello wire.Hello, spare bool) error {
	s.mu.Lock()
	defer s.unlock()
	var r *rail
	if i := slices.IndexFunc(s.rails, func(r *rail) bool { return r.index == hello.Rail }); i < 0 {
		r = s.addRailLocked(hello.Rail, denc.AddrPortOf(plain.LocalAddr()).Addr(), denc.AddrPortOf(plain.RemoteAddr()), spare)
	} else if r = s.rails[i]; hello.Attempt <= r.attempt {
		return errRefused
	}
	r.attempt = hello.Attempt
	s.attachLocked(r, plain)
	return nil
}
