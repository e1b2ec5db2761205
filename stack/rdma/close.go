package rdma

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// errEnded is the fault of a socket that was closed here.
var errEnded = fmt.Errorf("rdma: %w", net.ErrClosed)

// Close returns at once. The queue pair lingers until the peer has all that was
// written, for at most Options.Timeout.
func (s *socket) Close() error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil
	}
	s.closed, s.closedAt = true, s.stack.now()
	if s.state == open {
		s.state = lingering
	}
	s.readDeadline.clear()
	s.writeDeadline.clear()
	s.discardLocked()
	s.advanceLocked()
	s.reader.notify()
	s.writer.notify()
	gone := s.state == finished
	s.mu.Unlock()
	if gone {
		s.stack.forget(s)
	}
	return nil
}

func (s *socket) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failLocked(err)
}

// failLocked stops all sending, and has supervise tear the queue pair down.
// The first cause is kept.
func (s *socket) failLocked(err error) {
	if s.fault == nil {
		s.fault = err
	}
	if s.state == open || s.state == lingering {
		s.state = failed
		_ = s.control.SetReadDeadline(time.Unix(1, 0)) // fails only if the read has ended anyway
		s.writer.notify()
	}
}

// supervise is a socket's one goroutine. It waits for the peer's death or the
// socket's failure, and then cleans up.
func (s *socket) supervise() {
	n, err := s.control.Read(make([]byte, 1))
	if n > 0 {
		err = errors.New("stray bytes on the control connection")
	}
	s.mu.Lock()
	hungUp := s.fault == nil || errors.Is(s.fault, errFlushed)
	s.failLocked(fmt.Errorf("rdma: %s went away without closing the connection (%v): %w", s.peer, err, syscall.ECONNRESET)) //nolint:errorlint // an io.EOF must not pass for a clean end
	s.mu.Unlock()

	// Ceph's FIN often never leaves, so in its dialect a hang-up is a clean end.
	s.tearDown(s.ceph && hungUp)
	s.control.Close()
}

// tearDown ends the queue pair. What had arrived stays readable.
func (s *socket) tearDown(cleanEnd bool) {
	s.mu.Lock()
	s.state = failed
	s.qp.Fail()
	s.mu.Unlock()
	s.device.dispatcher.drain()

	// Only when the queue pair is gone has the device let go of the memory.
	// Nothing else calls it in the failed state.
	if err := s.qp.Close(); err != nil {
		s.stack.warnings.Warn(s.stack.log, "close", "rdma: cannot destroy a queue pair", "peer", s.peer, "error", err)
	}
	s.device.remove(s)
	s.counters.activeQueuePairs.Add(-1)

	s.mu.Lock()
	s.state = finished
	s.retireLocked(s.inFlight.len(), false)
	for s.offers.len() > 0 {
		s.offers.pop().memory.Release()
	}
	s.abandonPullsLocked()
	for s.posted.len() > 0 {
		s.pool.put(s.posted.pop())
	}
	for _, c := range s.unposted {
		s.pool.put(c)
	}
	s.unposted = nil
	switch {
	case s.end != nil:
	case cleanEnd:
		s.end = io.EOF
	default:
		s.end = s.fault
	}
	gone := s.closed
	if gone {
		s.discardLocked()
	}
	s.reader.notify()
	s.mu.Unlock()

	s.arena.close()
	if gone {
		s.stack.forget(s)
	}
	s.stack.releaseDevice(s.device)
}
