package rdma

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

const (
	// extraReceives are posted beside the window: for control records and the FIN.
	extraReceives = credit.ControlWindow + 1

	// cephReceives are posted in the ceph dialect, which has no window.
	cephReceives = 8

	// controlSends and maxPulls are the send queue's slots for control records
	// and for READs. Neither competes with data.
	controlSends = credit.ControlWindow + 1
	maxPulls     = 8
)

type socketState uint8

const (
	connecting socketState = iota // the handshake owns the queue pair
	open
	lingering // closed here, and delivering what was written
	failed    // the queue pair is to be, or is being, torn down
	finished  // the queue pair is gone; unread chunks may remain
)

// A socket is a byte stream on one queue pair.
type socket struct {
	stack    *Stack
	counters *counters
	device   *device
	id       workID
	control  stack.Socket // the TCP connection; its end is the peer's death
	peer     string
	qp       verbs.QueuePair
	path     verbs.Path
	reason   string
	local    verbs.Endpoint
	ceph     bool
	terms    // fixed by the handshake

	readMu, writeMu sync.Mutex // let in one reader and one writer at a time
	reader, writer  waiter
	lent            atomic.Int32 // chunks
	arena           arena

	// mu guards the rest, and every call on qp after the handshake. The locks of
	// pools, gates and the arena are taken under it. Nobody waits while holding it.
	mu     sync.Mutex
	state  socketState
	closed bool  // by the application
	fault  error // why the queue pair failed
	ledger credit.Ledger
	sending
	receiving

	readDeadline, writeDeadline deadline

	lastHeard, lastProbe instant
	closedAt             instant
	cannotExport         bool
	exportPaused         instant // until when
}

// terms are what the two ends agreed on, and what follows from that.
type terms struct {
	remote          verbs.Endpoint
	mtu             int
	chunkSize       int
	window          int
	returnMark      int
	concurrentSends int
	signalEvery     int
	pullDepth       int
	maxInline       int
	inlineThreshold int
}

// complete handles a run of this socket's completions. Only the dispatcher calls it.
func (s *socket) complete(run []verbs.Completion, now instant) {
	s.mu.Lock()
	if s.state != finished {
		for i := range run {
			if c := &run[i]; c.ID&receiveBit != 0 {
				s.receivedLocked(c, now)
			} else {
				s.sentLocked(c, now)
			}
		}
		s.advanceLocked()
	}
	s.mu.Unlock()
}

// advanceLocked does what the latest change has made due.
func (s *socket) advanceLocked() {
	if s.state != open && s.state != lingering {
		return
	}
	if s.repostNow || s.ledger.RepostDue() {
		s.repostLocked()
	}
	if !s.ceph && s.ledger.ControlDue() {
		s.sendControlLocked()
	}
	if s.state == lingering {
		s.sendFinLocked()
	}
}

// errFlushed marks a failure whose cause a later completion may tell.
var errFlushed = errors.New("the queue pair failed or was closed by the peer")

// failedLocked handles a completion with an error.
func (s *socket) failedLocked(what string, status verbs.Status) {
	if status == verbs.Flushed {
		s.failLocked(fmt.Errorf("rdma: connection to %s: %w: %w", s.peer, errFlushed, syscall.ECONNRESET))
		return
	}
	advice := ""
	switch status {
	case verbs.RetryExceeded:
		advice = "; the peer is gone, or the path to it is (see msgrctl doctor)"
	case verbs.RemoteAccess:
		s.counters.badRecords.Inc()
		advice = "; the peer offered memory that it had not exported"
	case verbs.LocalLength, verbs.RemoteInvalid:
		if s.ceph {
			advice = "; give both ends the same ms_async_rdma_buffer_size"
		}
	}
	if errors.Is(s.fault, errFlushed) {
		s.fault = nil
	}
	s.failLocked(fmt.Errorf("rdma: %s on the connection to %s: %v%s", what, s.peer, status, advice))
}

// LocalAddr returns the address of the TCP connection that set the socket up.
func (s *socket) LocalAddr() net.Addr { return s.control.LocalAddr() }

// RemoteAddr returns that connection's other address.
func (s *socket) RemoteAddr() net.Addr { return s.control.RemoteAddr() }

// A deadline is guarded by its socket's lock.
type deadline struct {
	passed bool
	timer  *time.Timer // nil unless one is pending
}

func (s *socket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	return s.setDeadline(&s.readDeadline, &s.reader, t)
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.setDeadline(&s.writeDeadline, &s.writer, t)
}

func (s *socket) setDeadline(d *deadline, w *waiter, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	d.clear()
	if t.IsZero() {
		return nil
	}
	left := time.Until(t)
	if left <= 0 {
		d.passed = true
		w.notify()
		return nil
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if d.timer == timer {
			d.passed = true
			w.notify()
		}
	})
	d.timer = timer
	return nil
}

func (d *deadline) clear() {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{}
}

// waitLocked releases the lock until w, which is armed, has been notified.
func (s *socket) waitLocked(w *waiter) {
	s.mu.Unlock()
	s.device.dispatcher.await(s, w)
	s.mu.Lock()
}
