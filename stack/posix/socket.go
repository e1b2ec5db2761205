package posix

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A socket leaves waiting and deadlines to the runtime's poller, and makes its
// own system calls from the poller's callbacks.
type socket struct {
	stack  *Stack
	tcp    *net.TCPConn
	raw    syscall.RawConn
	id     uint64
	closed atomic.Bool

	reader reader
	writer writer
}

// adopt takes conn over, and closes it on failure.
func (s *Stack) adopt(conn *net.TCPConn) (stack.Socket, error) {
	sock := &socket{stack: s, tcp: conn, id: s.lastID.Add(1)}
	sock.reader.callback, sock.writer.callback = sock.onReadable, sock.onWritable
	var err error
	if sock.raw, err = conn.SyscallConn(); err == nil && s.options.Nagle {
		err = conn.SetNoDelay(false)
	}
	if err == nil {
		err = s.join(sock)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("posix: set up the socket to %s: %w", conn.RemoteAddr(), err)
	}
	return sock, nil
}

func (s *socket) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	defer s.stack.leave(s)
	_ = s.raw.Control(s.discardInput) // if it fails, so does Close
	return s.tcp.Close()
}

// discardInput empties the receive queue. Closing with input unread makes the
// kernel reset the connection and drop what it has not sent yet.
func (s *socket) discardInput(fd uintptr) {
	const piece, most = 64 << 10, 32 << 20 // a peer that keeps sending must not hold Close
	scratch := s.stack.buffers.Alloc(piece)
	defer scratch.Release()
	for range most / piece {
		if n, err := receive(fd, scratch.Bytes()); n == 0 || err != nil {
			return
		}
	}
}

// CloseWrite ends the stream to the peer, and leaves the other direction open.
func (s *socket) CloseWrite() error { return s.tcp.CloseWrite() }

// SetLinger is that of [net.TCPConn].
func (s *socket) SetLinger(seconds int) error { return s.tcp.SetLinger(seconds) }

func (s *socket) LocalAddr() net.Addr                { return s.tcp.LocalAddr() }
func (s *socket) RemoteAddr() net.Addr               { return s.tcp.RemoteAddr() }
func (s *socket) SetDeadline(t time.Time) error      { return s.tcp.SetDeadline(t) }
func (s *socket) SetReadDeadline(t time.Time) error  { return s.tcp.SetReadDeadline(t) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.tcp.SetWriteDeadline(t) }

func (s *socket) Alloc(int) (stack.Buffer, bool) { return stack.Buffer{}, false }

func (s *socket) Status() stack.Status {
	status := stack.Status{Stack: "posix", Provider: "tcp"}
	if err := s.raw.Control(func(fd uintptr) { status.TCP = tcpInfo(int(fd)) }); err != nil {
		status.TCP = &stack.TCPInfo{State: "close"}
	}
	return status
}

// failure gives err the shape that package net would.
func (s *socket) failure(op string, err error) error {
	if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		err = wrapped.Err
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: err}
}
