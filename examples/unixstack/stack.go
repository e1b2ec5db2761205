package main

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/asyncmsgr/msgr/stack"
)

// A unixStack is a [stack.Stack] whose addresses are the paths of Unix sockets.
// [stack.Adapt] makes the sockets; the rest is here so that Close can end them.
type unixStack struct {
	pool stack.Pool

	mu   sync.Mutex
	open map[io.Closer]struct{} // nil after Close
}

func newStack() *unixStack { return &unixStack{open: make(map[io.Closer]struct{})} }

func (s *unixStack) Dial(ctx context.Context, path string) (stack.Socket, error) {
	if s.closed() {
		return nil, net.ErrClosed
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	return s.adopt(conn)
}

// Listen takes an empty path, on Linux, to mean any free abstract name.
func (s *unixStack) Listen(ctx context.Context, path string) (stack.Listener, error) {
	if s.closed() {
		return nil, net.ErrClosed
	}
	l, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := s.track(l); err != nil {
		return nil, err
	}
	return &listener{l, s}, nil
}

func (s *unixStack) Close() error {
	s.mu.Lock()
	open := s.open
	s.open = nil
	s.mu.Unlock()
	for c := range open {
		c.Close()
	}
	return nil
}

func (s *unixStack) closed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open == nil
}

func (s *unixStack) adopt(conn net.Conn) (stack.Socket, error) {
	if err := s.track(conn); err != nil {
		return nil, err
	}
	return &socket{stack.Adapt(conn, "unix", &s.pool), conn, s}, nil
}

// track closes c if the stack has closed meanwhile.
func (s *unixStack) track(c io.Closer) error {
	s.mu.Lock()
	closed := s.open == nil
	if !closed {
		s.open[c] = struct{}{}
	}
	s.mu.Unlock()
	if closed {
		c.Close()
		return net.ErrClosed
	}
	return nil
}

func (s *unixStack) drop(c io.Closer) error {
	s.mu.Lock()
	delete(s.open, c)
	s.mu.Unlock()
	return c.Close()
}

type listener struct {
	net.Listener
	stack *unixStack
}

func (l *listener) Accept() (stack.Socket, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return l.stack.adopt(conn)
}

func (l *listener) Close() error { return l.stack.drop(l.Listener) }

type socket struct {
	stack.Socket
	conn  net.Conn
	stack *unixStack
}

func (s *socket) Close() error { return s.stack.drop(s.conn) }
