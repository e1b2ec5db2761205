// Package router joins networks that have no route or no transport in common.
//
// A [Server] accepts on one stack and relays bytes on another. A [Stack] dials
// through such routers. Whatever runs on the stream, such as sessions and
// encryption, stays end to end.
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

// ErrNotAllowed is in the error of a dial that a router's allow-list refused.
var ErrNotAllowed = errors.New("not allowed")

// attemptTimeout outlasts a router's own dial, so that its reason arrives.
const attemptTimeout = dialTimeout + 5*time.Second

// A Stack dials through routers, and listens as the stack under it does.
// To a router, one Stack is one source peer.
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

// NewStack returns a Stack that reaches the routers, each HOST:PORT, by under.
// Closing it closes under.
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

// Dial tries each router once, from the one that worked last, and shares what
// time ctx allows among them. A host name in addr is resolved by the router.
// The error gives every router's reason.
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
			// The caller's patience may be shorter than ours: let its next dial start further on.
			s.current.CompareAndSwap(int32(first), int32((i+1)%len(s.routers)))
			break
		}
	}
	return nil, failure
}

// passOver makes the next dial start after a router, unless it starts elsewhere by now.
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

// Listen listens on the stack under s. Routers play no part in it.
func (s *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	return s.under.Listen(ctx, addr)
}

// Close closes the stack under s.
func (s *Stack) Close() error { return s.under.Close() }

// Diagnose returns the findings of the stack under s.
func (s *Stack) Diagnose() []stack.Finding { return findingsOf(s.under) }

func findingsOf(s stack.Stack) []stack.Finding {
	if diagnoser, ok := s.(stack.Diagnoser); ok {
		return diagnoser.Diagnose()
	}
	return nil
}
