// Package stream is the state machine of one byte stream on a queue pair: its send and
// receive queues, its credits and its timeouts.
//
// A write becomes records, each of which is one SEND and spends one credit. A data
// record carries bytes. An offer record carries the address of exported memory, which
// the reader pulls by RDMA READ when the application asks for those bytes. Credits
// return in order, so when an offer's credit returns, the sender may reuse the memory.
// Only some SENDs request a completion; each completion also retires the requests
// before it. An empty SEND without a header, the FIN, ends the stream.
//
// A Stream is passive. It has no lock or goroutine and never waits: it posts to its
// queue pair, and takes from pools only what is free. Its driver, the socket, makes
// one call at a time. Anything else that is needed comes back as a [Step] or as
// [Effects], which the driver carries out after dropping its lock.
package stream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/meter"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// A State is a stage in a Stream's life.
type State uint8

// The states, in their order.
const (
	Connecting State = iota // the handshake owns the queue pair
	Open
	Lingering // closed here, and delivering what was written
	Failed    // the queue pair is to be, or is being, torn down
	Finished  // the queue pair is gone; unread chunks may remain
)

// Effects are actions that the driver must take after a call.
type Effects uint8

// The effects.
const (
	WakeReader Effects = 1 << iota
	WakeWriter
	Busy     // records came or went
	TearDown // the Stream has failed: end the queue pair, and call Finish
	Widen    // the window needs memory: grow the pool that Shortage names, and call Widened
)

// A Step is what the driver must do before it calls Read or Write again.
type Step uint8

// The steps.
const (
	Done  Step = iota // nothing: the call is over
	Wait              // for WakeReader, or WakeWriter
	Grow              // the pool that the call names
	Stage             // call Cursor.Stage
)

// Shared is what the Streams of one worker on one device have in common.
type Shared struct {
	Device      string
	Memory      *chunk.Memory
	Heap        *stack.Pool // for reads that cannot lend
	Credits     *chunk.Gate
	CreditLimit int
	Limits      Limits
	Clock       clock.Clock
	Counters    *meter.Counters
	Marks       *meter.Marks
}

// Terms are what the two ends agreed on, and what follows from that.
type Terms struct {
	Ceph            bool // the ceph dialect, which has no credits and no offers
	CephReceives    int
	IWARP           bool // headers follow the payload, and a completion does not mean that a SEND has arrived
	Elastic         bool
	ChunkSize       int
	Window          int
	ReturnMark      int
	ConcurrentSends int
	PullDepth       int
	InlineThreshold int
}

// A Config joins a Stream to its queue pair.
type Config struct {
	Shared
	QueuePair verbs.QueuePair
	Arena     *chunk.Arena
	ID        uint64 // the high 48 bits of each request's ID
	Peer      string
	Writer    interface{ Notify() } // told when its turn at a gate has come
}

// The low bits of an ID.
const (
	sequenceMask = 1<<15 - 1 // of a request: its place in the send queue
	receiveBit   = 1 << 15

	// ExportID marks the work requests that a device posts for an Export. They
	// complete only on failure, and are then handled with the receives.
	ExportID = receiveBit | 1
)

// A Stream is one end of a connection. Before Init it can only Fail.
type Stream struct {
	state   State
	effects Effects
	closed  bool  // by the application
	fault   error // why the queue pair failed
	ledger  credit.Ledger
	config  Config
	terms   Terms

	out    sendQueue
	in     recvQueue
	window window
	loans  atomic.Int32 // chunks lent and not released; the one field that needs no driver

	lastHeard, lastProbe, closedAt clock.Instant
}

// Init precedes Begin.
func (s *Stream) Init(c Config) {
	s.config = c
	s.out.direct, _ = c.QueuePair.(verbs.DirectSender)
	s.out.creditClaim.Writer, s.out.chunkClaim.Writer = c.Writer, c.Writer
}

// Begin posts the chunks that t.FirstReceives named.
func (s *Stream) Begin(t Terms, receives []*chunk.Chunk) error {
	s.terms = t
	switch {
	case t.Elastic:
		s.ledger = credit.NewElastic(t.restWindow(), t.Window, t.ReturnMark)
	case !t.Ceph:
		s.ledger = credit.New(t.Window, t.ReturnMark)
	}
	s.out.init(t, s.ledger.Held(), s.config.QueuePair.MaxInline())
	s.in.init(t)
	s.window.init(t, s.config.Memory, receives)
	s.repost()
	return s.fault
}

// Start ends the handshake. The peer may have sent, and even closed, already.
func (s *Stream) Start() {
	s.state, s.lastHeard = Open, s.config.Clock.Now()
	if s.fault != nil {
		s.Fail(s.fault)
	}
	s.advance()
}

// Effects returns the pending effects, and clears them.
func (s *Stream) Effects() Effects {
	due := s.effects
	s.effects = 0
	return due
}

// Active reports whether the Stream is Open or Lingering.
func (s *Stream) Active() bool { return s.state == Open || s.state == Lingering }

// Closed reports whether Close was called.
func (s *Stream) Closed() bool { return s.closed }

// Gone reports whether the Stream is closed, and its queue pair torn down.
func (s *Stream) Gone() bool { return s.closed && s.state == Finished }

// Complete handles a run of the queue pair's completions.
func (s *Stream) Complete(run []verbs.Completion, now clock.Instant) {
	if s.state == Finished {
		return
	}
	for i := range run {
		if c := &run[i]; c.ID&receiveBit != 0 {
			s.received(c, now)
		} else {
			s.sent(c, now)
		}
	}
	s.advance()
}

// advance does whatever has become due: it reposts receives, and sends fillers, a
// control record or the FIN.
func (s *Stream) advance() {
	if s.state == Open && !s.window.repostNow && s.ledger.Settled() || !s.Active() {
		return
	}
	if s.window.repostNow || s.ledger.RepostDue() {
		s.repost()
	}
	if !s.terms.Ceph {
		if n := s.ledger.TakeFillers(); n > 0 {
			s.sendFillers(n)
		}
		if s.ledger.ControlDue() {
			s.sendControl()
		}
	}
	if s.state == Lingering {
		s.sendFin()
	}
}

var (
	// errFlushed marks a failure whose cause a later completion may tell.
	errFlushed = errors.New("the queue pair failed or was closed by the peer")

	// errEnded is the fault of a Stream that was closed here.
	errEnded = fmt.Errorf("rdma: %w", net.ErrClosed)
)

// Fail stops all sending. The first cause is kept.
func (s *Stream) Fail(err error) {
	if s.fault == nil {
		s.fault = err
	}
	if s.Active() {
		s.state = Failed
		s.effects |= TearDown | WakeWriter
	}
}

// failed handles a completion with an error.
func (s *Stream) failed(operation string, c *verbs.Completion) {
	if c.Status == verbs.Flushed {
		s.Fail(fmt.Errorf("rdma: connection to %s: %w: %w", s.config.Peer, errFlushed, syscall.ECONNRESET))
		return
	}
	advice := ""
	switch c.Status {
	case verbs.RetryExceeded:
		advice = "; the peer is gone, or the path to it is (see msgrctl doctor)"
	case verbs.RemoteAccess:
		s.config.Counters.BadRecords.Inc()
		advice = "; the peer offered memory that it had not exported"
	case verbs.LocalLength, verbs.RemoteInvalid:
		if s.terms.Ceph {
			advice = "; give both ends the same ms_async_rdma_buffer_size"
		}
	}
	if errors.Is(s.fault, errFlushed) {
		s.fault = nil
	}
	s.Fail(fmt.Errorf("rdma: %s failed on %s, on the connection to %s: %s%s", operation, s.config.Device, s.config.Peer, c.Fault(), advice))
}

// Close drops what was not read. The Stream lingers until the peer has all that was written.
func (s *Stream) Close() {
	s.closed, s.closedAt = true, s.config.Clock.Now()
	if s.state == Open {
		s.state = Lingering
	}
	s.discard()
	s.advance()
	s.effects |= WakeReader | WakeWriter
}

// Halt is like Fail, but works in any state, and guarantees that the Stream makes no
// more calls on its queue pair. It reports whether a hang-up counts as a clean end of
// the stream.
func (s *Stream) Halt(err error) (cleanEnd bool) {
	// Ceph often closes before its FIN is sent, so in its dialect a hang-up is a clean end.
	cleanEnd = s.terms.Ceph && (s.fault == nil || errors.Is(s.fault, errFlushed))
	s.Fail(err)
	s.state = Failed
	return cleanEnd
}

// Finish frees what the device held, once the queue pair is gone. What had
// arrived stays readable.
func (s *Stream) Finish(cleanEnd bool) {
	s.state = Finished
	s.retire(s.out.inFlight.len(), false)
	for s.out.offers.len() > 0 {
		s.out.offers.pop().memory.Release()
	}
	s.abandonPulls()
	s.window.release()
	switch {
	case s.in.end != nil:
	case cleanEnd:
		s.in.end = io.EOF
	default:
		s.in.end = s.fault
	}
	if s.closed {
		s.discard()
	}
	s.effects |= WakeReader
}
