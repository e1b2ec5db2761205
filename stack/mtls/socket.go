package mtls

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// linger is how long the records that a closed socket has taken may take to leave.
const linger = 5 * time.Second

var errClosed = fmt.Errorf("mtls: %w", net.ErrClosed)

type socket struct {
	plain    stack.Socket
	wire     wire
	tls      *tls.Conn
	config   *tls.Config
	identity string
	closed   atomic.Bool // set under mu

	reading sync.Mutex // held for a whole read; guards the next three, and the wire's input
	drained bool       // all input has been decrypted and read
	heard   bool       // there has been some
	readErr error      // for good

	writing sync.Mutex      // held for a whole write; guards the next
	vector  [1]stack.Buffer // for the plain socket, without an allocation

	mu       sync.Mutex // guards the rest
	changed  sync.Cond
	busy     bool // someone is sealing records, or passing them on
	writeErr error
	deadline time.Time // for writes; the plain socket has none, since a record must leave whole
}

func (s *socket) LocalAddr() net.Addr  { return s.plain.LocalAddr() }
func (s *socket) RemoteAddr() net.Addr { return s.plain.RemoteAddr() }

// Alloc has no memory to give: plain text must stay out of the peer's and the device's reach.
func (s *socket) Alloc(int) (stack.Buffer, bool) { return stack.Buffer{}, false }

func (s *socket) Status() stack.Status {
	status := s.plain.Status()
	status.Identity = s.identity
	return status
}

func (s *socket) SetDeadline(t time.Time) error {
	return cmp.Or(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return errClosed
	}
	return s.plain.SetReadDeadline(t)
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = t
	s.changed.Broadcast()
	return nil
}

func (s *socket) Close() error {
	s.mu.Lock()
	again, busy := s.closed.Swap(true), s.busy
	if !again {
		// These fail only if the plain socket is closed, which serves as well.
		_ = s.plain.SetReadDeadline(time.Unix(1, 0))
		_ = s.plain.SetWriteDeadline(time.Now().Add(linger))
	}
	s.changed.Broadcast()
	s.mu.Unlock()
	if again {
		return nil
	}
	if !busy { // otherwise that is left to release
		s.hangUp()
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	s.wire.unread.Release()
	s.wire.unread = nil
	return nil
}

// hangUp says goodbye, if there is room for that, and closes the plain socket.
func (s *socket) hangUp() {
	_ = s.tls.CloseWrite() // it writes to memory
	goodbye := s.wire.take()
	_, _ = s.plain.TryWriteBuffers(stack.Buffers{goodbye}) // the end of the stream says as much
	goodbye.Release()
	s.plain.Close()
}
