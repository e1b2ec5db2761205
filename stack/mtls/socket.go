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

// linger is how long a closed socket keeps trying to send the records that it has accepted.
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
	heard   bool       // some plain text has been read
	readErr error      // permanent

	writing sync.Mutex      // held for a whole write; guards the next
	vector  [1]stack.Buffer // for the plain socket, without an allocation

	mu       sync.Mutex // guards the rest
	changed  sync.Cond
	busy     bool // records are being encrypted, or written to the plain socket
	writeErr error
	deadline time.Time // for writes; the plain socket has none, since a record must leave whole
}

func (s *socket) LocalAddr() net.Addr  { return s.plain.LocalAddr() }
func (s *socket) RemoteAddr() net.Addr { return s.plain.RemoteAddr() }

// Alloc always fails: plain text must not be placed in memory that the peer or a
// device can read.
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

// hangUp sends close_notify if that needs no wait, and closes the plain socket.
func (s *socket) hangUp() {
	_ = s.tls.CloseWrite() // it writes to memory
	goodbye := s.wire.take()
	_, _ = s.plain.TryWriteBuffers(stack.Buffers{goodbye}) // the end of the stream says as much
	goodbye.Release()
	s.plain.Close()
}
