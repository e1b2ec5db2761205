package setup

import (
	"github.com/asyncmsgr/msgr/internal/greet"
	"github.com/asyncmsgr/msgr/stack"
)

// A tcpSocket is a connection that fell back to TCP.
type tcpSocket struct {
	stack.Socket
	reason string
}

// FallBack returns a TCP connection as a socket of the RDMA stack. Its reader gets head first.
func FallBack(control stack.Socket, head []byte, reason string) stack.Socket {
	return &tcpSocket{greet.Unread(control, head), reason}
}

func (s *tcpSocket) Status() stack.Status {
	status := s.Socket.Status()
	status.Stack, status.Reason = "rdma", s.reason
	return status
}
