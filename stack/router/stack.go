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
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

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
		sock, err := s.dialThrough(ctx, s.routers[i], addr, timeout)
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

func (s *Stack) dialThrough(ctx context.Context, router, addr string, timeout time.Duration) (stack.Socket, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sock, err := s.under.Dial(ctx, router)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { sock.Close() })
	destination, err := s.request(sock, addr)
	if !keep() {
		err = fmt.Errorf("no answer: %w", ctx.Err())
	}
	if err != nil {
		sock.Close()
		return nil, err
	}
	return &routed{Socket: sock, router: router, destination: net.TCPAddrFromAddrPort(destination)}, nil
}

func (s *Stack) request(sock io.ReadWriter, addr string) (destination netip.AddrPort, err error) {
	if err := (record{kindConnect, s.nonce, addr}).write(sock); err != nil {
		return destination, err
	}
	reply, err := readRecord(sock)
	switch {
	case err != nil:
		return destination, fmt.Errorf("%w; check that a router listens there, on this stack", err)
	case reply.kind == kindConnected:
		return netip.ParseAddrPort(reply.text)
	case reply.kind == kindNotAllowed:
		return destination, fmt.Errorf("%w: %s", ErrNotAllowed, reply.text)
	default:
		return destination, fmt.Errorf("refused: %s", reply.text)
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

// A routed is a socket to a router that stands for one to the destination.
type routed struct {
	stack.Socket
	router      string
	destination net.Addr
}

func (r *routed) RemoteAddr() net.Addr { return r.destination }

func (r *routed) Status() stack.Status {
	status := r.Socket.Status()
	status.Router = r.router
	return status
}
