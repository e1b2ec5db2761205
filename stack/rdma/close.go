package rdma

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

// Close returns at once. The queue pair stays until the peer has received all that was
// written, or until Options.Timeout passes with no progress.
func (s *socket) Close() error {
	gone := false
	s.update(func(m *stream.Stream) {
		if !m.Closed() {
			s.reader.clearDeadline()
			s.writer.clearDeadline()
			m.Close()
			gone = m.Gone()
		}
	})
	if gone {
		s.device.stack.forget(s)
	}
	return nil
}

func (s *socket) fail(err error) { s.update(func(m *stream.Stream) { m.Fail(err) }) }

// supervise is the socket's only goroutine. It blocks reading the control connection,
// which ends when the peer goes away or when a failure here sets a past deadline (see
// applySome). It then tears the socket down.
func (s *socket) supervise() {
	n, err := s.control.Read(make([]byte, 1))
	if n > 0 {
		err = errors.New("stray bytes on the control connection")
	}
	s.tearDown(fmt.Errorf("rdma: %s went away without closing the connection (%v): %w", s.peer, err, syscall.ECONNRESET)) //nolint:errorlint // an io.EOF must not pass for a clean end
	s.control.Close()
}

// Abandon implements [setup.End].
func (s *socket) Abandon() {
	s.update((*stream.Stream).Close)
	s.tearDown(net.ErrClosed)
	s.device.stack.rouseWatchdog() // to trim the pools
}

// tearDown destroys the queue pair and frees what it held. Data that has already
// arrived stays readable.
func (s *socket) tearDown(cause error) {
	d, st := s.device, s.device.stack
	var cleanEnd, gone bool
	s.update(func(m *stream.Stream) { cleanEnd = m.Halt(cause) })
	s.arena.Seal()

	// Nothing else calls the queue pair now, so these slow commands need no lock.
	s.qp.Fail()
	s.hangUp()
	d.dispatcher.Drain()
	if err := s.qp.Close(); err != nil {
		st.warnings.Warn(st.log, "close", "rdma: cannot destroy a queue pair", "peer", s.peer, "error", err)
	}
	d.dispatcher.Leave(&s.member)
	s.endProof()
	d.worker.counters.ActiveQueuePairs.Add(-1)

	// The device may use the memory until the queue pair is destroyed.
	s.update(func(m *stream.Stream) {
		m.Finish(cleanEnd)
		gone = m.Gone()
	})
	s.arena.Close()
	d.closeDomain(s.domain)
	if gone {
		st.forget(s)
	}
	st.leaveDevice(d)
}
