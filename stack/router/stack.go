// Package router relays streams between networks that have no route or no transport in
// common, such as TCP clients and an RDMA fabric.
//
// A [Server] is the router. It accepts connections from sources on one stack, dials
// the destination that each asks for on the same or another stack, and copies bytes
// both ways. A [Stack] is the source's side: it dials through a list of routers and
// fails over between them. A router does not interpret the bytes, so sessions and
// encryption stay end to end.
//
// A router has a fixed pool of buffers. Each direction of a stream holds at most one,
// and only while it is moving data. Limits on each source and each IP address keep a
// destination that stops reading from exhausting the pool.
package router

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/stack"
)

// ErrNotAllowed is wrapped by the error from [Stack.Dial] when the destination is not
// on a router's allow-list.
var ErrNotAllowed = errors.New("not allowed")

// attemptTimeout is longer than a router's own dial timeout, so that the router's
// error arrives first.
const attemptTimeout = dialTimeout + 5*time.Second

// A Stack is a [stack.Stack] that dials through routers. Listening does not involve
// them. A router counts all streams from one Stack as one source when it applies
// [Options.PeerBufferCredits]. A Stack is safe for concurrent use.
type Stack struct {
	under   stack.Stack
	routers []string
	nonce   uint32
	current atomic.Int32 // the router that worked last
	shown   atomic.Pointer[shown]
}

var (
	_ stack.Stack     = (*Stack)(nil)
	_ stack.Diagnoser = (*Stack)(nil)
)

// NewStack returns a Stack that uses under to reach the given routers, each a
// HOST:PORT. It makes no connection until Dial. On success it takes ownership of
// under: closing the Stack closes under.
func NewStack(under stack.Stack, routers []string) (*Stack, error) {
	if under == nil {
		return nil, errors.New("router: NewStack needs a stack to reach the routers by")
	}
	s := &Stack{under: under, nonce: rand.Uint32()}
	s.shown.Store(new(shown))
	for _, addr := range routers {
		if addr = strings.TrimSpace(addr); addr == "" {
			continue
		}
		if _, _, err := splitAddr(addr); err != nil {
			return nil, fmt.Errorf("router: list of routers: %w", err)
		}
		s.routers = append(s.routers, addr)
	}
	if len(s.routers) == 0 {
		return nil, errors.New("router: the list of routers is empty; give at least one HOST:PORT")
	}
	return s, nil
}

func splitAddr(addr string) (host string, port uint16, err error) {
	host, portText, err := net.SplitHostPort(addr)
	if port = parsePort(portText); err != nil || host == "" || port == 0 || len(addr) > maxText {
		return "", 0, fmt.Errorf("%.300q is not HOST:PORT with a port from 1 to 65535", addr)
	}
	return host, port, nil
}

// Dial connects to addr, a HOST:PORT, through a router. The router resolves a host
// name in addr.
//
// Dial tries each router once, starting with the one that last worked, and divides the
// time until ctx's deadline among them. If all fail, the error wraps each router's
// error, which may match [ErrNotAllowed] or [stack.ErrUntrusted].
func (s *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	if _, _, err := splitAddr(addr); err != nil {
		return nil, fmt.Errorf("router: dial: %w", err)
	}
	failure := fmt.Errorf("router: dial %s", addr)
	first, separator := int(s.current.Load()), ":"
	for tried := range s.routers {
		timeout := attemptTimeout
		if deadline, ok := ctx.Deadline(); ok {
			timeout = min(timeout, time.Until(deadline)/time.Duration(len(s.routers)-tried))
		}
		i := (first + tried) % len(s.routers)
		sock, err := s.dialThrough(ctx, i, addr, timeout)
		if err == nil {
			s.current.Store(int32(i))
			return sock, nil
		}
		failure, separator = fmt.Errorf("%w%s through %s: %w", failure, separator, s.routers[i], err), ";"
		if ctx.Err() != nil {
			// The caller's timeout may always expire on this router, so start the next
			// dial at the one after it.
			s.current.CompareAndSwap(int32(first), int32((i+1)%len(s.routers)))
			break
		}
	}
	return nil, failure
}

// passOver makes the next dial start at the following router, unless another dial has
// already moved on.
func (s *Stack) passOver(router int) {
	s.current.CompareAndSwap(int32(router), int32((router+1)%len(s.routers)))
}

// dialThrough tries each address of one router.
func (s *Stack) dialThrough(ctx context.Context, router int, addr string, timeout time.Duration) (_ stack.Socket, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	r := &routed{stack: s, router: router}
	err = hostname.Each(ctx, hostname.Search{Addr: s.routers[router], Patience: timeout}, func(ctx context.Context) error {
		plain, err := s.under.Dial(ctx, s.routers[router])
		if err != nil {
			return err
		}
		keep := context.AfterFunc(ctx, func() { plain.Close() })
		r.Socket = plain
		err = s.request(ctx, r, addr)
		if !keep() {
			err = fmt.Errorf("no answer: %w", ctx.Err())
		}
		if err != nil {
			r.Socket.Close()
		} else if r.tcp, _ = plain.(lingerer); r.tcp != nil {
			_ = r.tcp.SetLinger(0) // without it, the router only learns later that we have gone
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// request asks for addr, and meets the router's demands.
func (s *Stack) request(ctx context.Context, r *routed, addr string) error {
	const mostDemands = 2
	request := record{kindConnect, s.nonce, addr}
	if err := request.write(r.Socket); err != nil {
		return err
	}
	for demands := 0; ; demands++ {
		reply, err := readRecord(r.Socket)
		switch {
		case errors.Is(err, stack.ErrUntrusted):
			return err
		case err != nil:
			return fmt.Errorf("%w; check that a router listens there, on this stack", err)
		case reply.kind == kindConnected:
			destination, err := netip.ParseAddrPort(reply.text)
			r.destination = net.TCPAddrFromAddrPort(destination)
			return err
		case reply.kind == kindNotAllowed:
			return fmt.Errorf("%w: %s", ErrNotAllowed, reply.text)
		case reply.kind == kindUntrusted:
			return fmt.Errorf("%w: %s", stack.ErrUntrusted, reply.text)
		case reply.kind != kindWantsCertificate && reply.kind != kindWantsKey || demands == mostDemands:
			return fmt.Errorf("refused: %s", reply.text)
		}
		if r.Socket, err = s.shown.Load().meet(ctx, r.Socket, reply, s.routers[r.router], request); err != nil {
			return err
		}
	}
}

// Listen listens directly on the underlying stack.
func (s *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	return s.under.Listen(ctx, addr)
}

// Close closes the underlying stack.
func (s *Stack) Close() error { return s.under.Close() }

// Diagnose returns the findings of the underlying stack, if it is a [stack.Diagnoser].
func (s *Stack) Diagnose() []stack.Finding { return findingsOf(s.under) }

func findingsOf(s stack.Stack) []stack.Finding {
	if diagnoser, ok := s.(stack.Diagnoser); ok {
		return diagnoser.Diagnose()
	}
	return nil
}
