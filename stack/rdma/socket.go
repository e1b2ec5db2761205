package rdma

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/poll"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/proof"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// A socket drives a [stream.Stream]. It holds the lock, and does everything slow
// outside it: sleeping, polling, registering memory, copying to exported memory and
// logging.
//
// Every entry point follows one pattern: lock, call the stream, collect its effects,
// unlock, and apply them.
type socket struct {
	// mu guards the fields down to the next blank line, and through the stream
	// every post to qp. Only leaf locks are taken under it.
	mu             sync.Mutex
	stream         stream.Stream
	reader, writer side

	member poll.Member
	device *device
	domain *domain       // nil if it shares the device's
	memory *chunk.Memory // of either
	arena  *chunk.Arena
	qp     verbs.QueuePair

	// Fixed by the handshake.
	control       lifeline
	peer          string
	path          verbs.Path
	reason        string
	local, remote verbs.Endpoint
	route         verbs.Route
	terms         stream.Terms
	call          verbs.Call // nil unless rdma_cm connected it

	// Used only by the handshake.
	proves   bool
	proof    *proof.Proof
	callback wire.Callback
	awaited  verbs.CallListener
}

// A lifeline is the TCP or rdma_cm connection that set a socket up. It carries no data
// afterwards; when it closes, the peer has gone.
type lifeline interface {
	io.ReadCloser
	SetReadDeadline(time.Time) error
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}

// A side is the reading or the writing half of a socket.
type side struct {
	// taken is set while a Read or Write in progress has dropped the lock. Other calls
	// wait on free, so that their bytes are not interleaved with its bytes.
	taken   bool
	waiters int
	free    sync.Cond

	expired  bool
	deadline *time.Timer // nil unless one is pending
}

// setTaken records whether the current call will take the lock again, and wakes
// waiting calls if not.
func (h *side) setTaken(taken bool) {
	if h.waiters > 0 && !taken {
		h.free.Broadcast()
	}
	h.taken = taken
}

// awaitTurn returns once no other call has taken the side.
func (h *side) awaitTurn() {
	for h.taken {
		h.waiters++
		h.free.Wait()
		h.waiters--
	}
}

// update runs change under the lock, and applies its effects. The data path spells
// this out, to avoid the closure.
func (s *socket) update(change func(*stream.Stream)) {
	s.mu.Lock()
	change(&s.stream)
	due := s.stream.Effects()
	s.mu.Unlock()
	s.apply(due)
}

// apply carries out a stream's effects. It never blocks.
func (s *socket) apply(due stream.Effects) {
	if due != 0 {
		s.applySome(due)
	}
}

func (s *socket) applySome(due stream.Effects) {
	if due&stream.WakeReader != 0 {
		s.member.Reader.Notify()
	}
	if due&stream.WakeWriter != 0 {
		s.member.Writer.Notify()
	}
	if due&stream.Busy != 0 {
		s.device.dispatcher.NoteBusy(&s.member)
	}
	if due&stream.TearDown != 0 {
		_ = s.control.SetReadDeadline(time.Unix(1, 0)) // wakes supervise; fails only if its read has ended anyway
	}
	if due&stream.Widen != 0 {
		select {
		case s.device.widenings <- s:
		default:
		}
	}
}

// Complete implements [poll.Sink].
func (s *socket) Complete(run []verbs.Completion, now clock.Instant) {
	s.mu.Lock()
	s.stream.Complete(run, now)
	due := s.stream.Effects()
	s.mu.Unlock()
	s.apply(due)
}

// widen registers the memory that the window lacks.
func (s *socket) widen() {
	s.mu.Lock()
	pool, n := s.stream.Shortage()
	s.mu.Unlock()
	pool.Grow(n)
	s.update((*stream.Stream).Widened)
}

func (s *socket) snapshot() stream.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream.Snapshot()
}

// LocalAddr returns the address of the connection that set the socket up.
func (s *socket) LocalAddr() net.Addr { return s.control.LocalAddr() }

// RemoteAddr returns that connection's other address.
func (s *socket) RemoteAddr() net.Addr { return s.control.RemoteAddr() }
