package stacktest

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// A socket is one end of a link in a Network.
type socket struct {
	host          *host
	local, remote netip.AddrPort
	peer          *socket
	route         *route     // toward the peer
	changed       *sync.Cond // shared with the peer; its lock is the network's

	in                          pipe
	readDeadline, writeDeadline time.Time
	writing                     bool // keeps concurrent writes whole
	reset, closed               bool
}

func (s *socket) Read(p []byte) (int, error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	data, err := s.readLocked(len(p))
	return copy(p, data), err
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("stacktest: ReadBuffers needs a limit of at least 1")
	}
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	data, err := s.readLocked(limit)
	if err != nil {
		return dst, err
	}
	return append(dst, s.host.network.buffers.Retain(stack.Borrow(data))), nil
}

func (s *socket) readLocked(limit int) ([]byte, error) {
	for {
		next := s.in.land()
		switch {
		case s.closed:
			return nil, s.failure("read", net.ErrClosed)
		case passed(s.readDeadline):
			return nil, s.failure("read", os.ErrDeadlineExceeded)
		case s.reset && s.in.unread.Len() == 0:
			return nil, s.failure("read", syscall.ECONNRESET)
		case s.route.stalled:
			waitUntil(s.changed, s.readDeadline)
		case s.in.arrived > 0 || limit == 0:
			s.changed.Broadcast()
			return s.in.pop(limit), nil
		case s.in.unread.Len() == 0 && passed(s.in.ends):
			return nil, io.EOF
		default:
			waitUntil(s.changed, s.readDeadline, next)
		}
	}
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.write(stack.Buffers{stack.Borrow(p)}, true)
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error)    { return s.write(src, true) }
func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) { return s.write(src, false) }

func (s *socket) write(src stack.Buffers, wait bool) (written int64, err error) {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	if ok, err := s.awaitWriteLocked(wait, func() bool { return !s.writing }); !ok {
		return 0, err
	}
	s.writing = true
	defer func() {
		s.writing = false
		s.changed.Broadcast()
	}()
	for _, piece := range src {
		for data := piece.Bytes(); len(data) > 0; {
			if ok, err := s.awaitWriteLocked(wait, func() bool { return s.roomLocked() > 0 }); !ok {
				return written, err
			}
			n := s.sendLocked(data[:min(len(data), s.roomLocked())])
			data, written = data[n:], written+int64(n)
		}
	}
	return written, nil
}

func (s *socket) roomLocked() int { return s.host.network.pipeSize - s.peer.in.unread.Len() }

// awaitWriteLocked reports whether ready holds and the socket can be written to.
func (s *socket) awaitWriteLocked(wait bool, ready func() bool) (bool, error) {
	for {
		peerGone := s.in.ends
		if s.route.stalled {
			peerGone = time.Time{}
		}
		switch {
		case s.closed:
			return false, s.failure("write", net.ErrClosed)
		case passed(s.writeDeadline):
			return false, s.failure("write", os.ErrDeadlineExceeded)
		case s.reset:
			return false, s.failure("write", syscall.ECONNRESET)
		case passed(peerGone):
			return false, s.failure("write", syscall.EPIPE)
		case ready():
			return true, nil
		case !wait:
			return false, nil
		}
		waitUntil(s.changed, s.writeDeadline, peerGone)
	}
}

// sendLocked passes data through the route's faults, and returns how much got by.
func (s *socket) sendLocked(data []byte) int {
	r := s.route
	if r.cutAt != never {
		data = data[:min(int64(len(data)), r.cutAt-r.sent)]
	}
	copied := s.peer.in.push(data, r.delay)
	if at := r.corruptAt - r.sent; at >= 0 && at < int64(len(copied)) {
		copied[at] ^= 0xff
	}
	if r.sent += int64(len(data)); r.sent == r.cutAt {
		r.cutAt = never
		s.in.discard()
		s.resetLocked()
	}
	s.changed.Broadcast()
	return len(data)
}

func (s *socket) resetLocked() { s.reset, s.peer.reset = true, true }

func (s *socket) Close() error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	s.closeLocked()
	return nil
}

func (s *socket) closeLocked() {
	if s.closed {
		return
	}
	s.closed = true
	s.peer.in.ends = time.Now().Add(s.route.delay)
	s.route.senders = without(s.route.senders, s)
	s.host.sockets = without(s.host.sockets, s)
	s.changed.Broadcast()
}

func (s *socket) SetDeadline(t time.Time) error {
	return s.setDeadlines(t, &s.readDeadline, &s.writeDeadline)
}
func (s *socket) SetReadDeadline(t time.Time) error  { return s.setDeadlines(t, &s.readDeadline) }
func (s *socket) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeDeadline) }

func (s *socket) setDeadlines(t time.Time, deadlines ...*time.Time) error {
	s.changed.L.Lock()
	defer s.changed.L.Unlock()
	if s.closed {
		return s.failure("set", net.ErrClosed)
	}
	for _, deadline := range deadlines {
		*deadline = t
	}
	s.changed.Broadcast()
	return nil
}

func (s *socket) LocalAddr() net.Addr            { return net.TCPAddrFromAddrPort(s.local) }
func (s *socket) RemoteAddr() net.Addr           { return net.TCPAddrFromAddrPort(s.remote) }
func (s *socket) Alloc(int) (stack.Buffer, bool) { return stack.Buffer{}, false }
func (s *socket) Status() stack.Status           { return stack.Status{Stack: "memory", Provider: "memory"} }

func (s *socket) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: "memory", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: err}
}
