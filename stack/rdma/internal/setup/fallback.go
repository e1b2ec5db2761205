package setup

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack"
)

// A tcpSocket is a connection that fell back to TCP.
type tcpSocket struct {
	stack.Socket
	reason string

	hasHead atomic.Bool
	mu      sync.Mutex // guards head
	head    []byte     // read while telling what the peer is; not yet given to the reader
}

// FallBack returns a TCP connection as a socket of the RDMA stack. Its reader gets head first.
func FallBack(control stack.Socket, head []byte, reason string) stack.Socket {
	s := &tcpSocket{Socket: control, head: head, reason: reason}
	s.hasHead.Store(len(head) > 0)
	return s
}

func (s *tcpSocket) takeHead(limit int) []byte {
	if !s.hasHead.Load() || limit <= 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.head[:min(limit, len(s.head))]
	s.head = s.head[len(taken):]
	s.hasHead.Store(len(s.head) > 0)
	return taken
}

func (s *tcpSocket) Read(p []byte) (int, error) {
	if head := s.takeHead(len(p)); len(head) > 0 {
		return copy(p, head), nil
	}
	return s.Socket.Read(p)
}

func (s *tcpSocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if head := s.takeHead(limit); len(head) > 0 {
		return append(dst, stack.Borrow(head).Retain()), nil
	}
	return s.Socket.ReadBuffers(dst, limit)
}

func (s *tcpSocket) Close() error {
	s.hasHead.Store(false)
	return s.Socket.Close()
}

func (s *tcpSocket) Status() stack.Status {
	status := s.Socket.Status()
	status.Stack, status.Reason = "rdma", s.reason
	return status
}
