package router

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	// fillTime is the longest that a buffer waits for bytes to follow the first.
	fillTime = 2 * time.Millisecond

	// reserveSize is what a flow moves at a time when it goes without a buffer.
	reserveSize = 4 << 10

	// starveTime is how long a flow waits for a buffer while its path has none.
	starveTime = 50 * time.Millisecond

	// drainTime is how long the last bytes of a peer that has gone may take.
	drainTime = 30 * time.Second
)

// A stream is a source's socket joined to a destination's.
type stream struct {
	forward, back flow
	destination   netip.AddrPort
	entity        string // whose key the source proved, if any
	end           func() // closes both sockets
}

// A flow is one direction of a stream. It holds one buffer at most: the sockets'
// own queues keep both links busy, and reading ahead would only let one stuck
// stream use up its source's credits.
type flow struct {
	server   *Server
	source   *source
	path     *path
	from, to stack.Socket
	opposite *flow
	relayed  *perfcounters.Counter
	nudge    chan struct{} // capacity 1; signalled when opposite gets a buffer

	waitingSince, holdingSince stamp
	reserveSince               stamp // set while it moves bytes without a buffer

	// Only the flow's goroutine uses these.
	first    [1]byte
	deadline time.Time // for reading from
	starved  bool      // its last move was without a buffer, since other paths had them all
}

// A stamp is a time on the server's clock, or 0.
type stamp struct{ atomic.Int64 }

func (s *Server) clock(now time.Time) int64 { return int64(now.Sub(s.epoch)) + 1 }

// age returns 0 if the stamp is not set.
func (s *stamp) age(clock int64) time.Duration {
	if since := s.Load(); since != 0 {
		return time.Duration(max(clock-since, 1))
	}
	return 0
}

// relay returns when the stream is over.
func (s *Server) relay(ctx context.Context, st *stream, src *source, in, out stack.Socket) {
	st.forward = flow{server: s, source: src, from: in, to: out, opposite: &st.back,
		relayed: &s.counters.forwardBytes, nudge: make(chan struct{}, 1)}
	st.back = flow{server: s, source: src, from: out, to: in, opposite: &st.forward,
		relayed: &s.counters.backBytes, nudge: make(chan struct{}, 1)}

	s.counters.streamsOpened.Inc()
	st.forward.path = s.enter(src, st)
	st.back.path = st.forward.path
	defer s.leave(src, st)
	if s.isRevoked(st) { // since its handshake
		return
	}

	backDone := make(chan struct{})
	go func() {
		defer close(backDone)
		defer st.end()
		st.back.run(ctx)
	}()
	st.forward.run(ctx)
	st.end()
	<-backDone
}

func (f *flow) run(ctx context.Context) {
	for f.awaitFirstByte() {
		held, ok := f.takeBuffer(ctx)
		if !ok {
			return
		}
		readErr, writeErr := f.move(held)
		if writeErr != nil {
			// What that peer sent before it went is still due to the other.
			select {
			case <-ctx.Done():
			case <-time.After(drainTime):
			}
			return
		}
		if readErr != nil && !errors.Is(readErr, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// awaitFirstByte reads a single byte, so that an idle flow holds no buffer. Whatever
// was sent with that byte can then be read without waiting.
func (f *flow) awaitFirstByte() bool {
	for {
		n, err := f.from.Read(f.first[:])
		if n == 1 {
			return true
		}
		f.deadline = time.Time{}
		if !errors.Is(err, os.ErrDeadlineExceeded) || f.from.SetReadDeadline(f.deadline) != nil {
			return false
		}
	}
}

// takeBuffer waits for a credit from the source, its host and the pool, in that order.
// ok is false if ctx ends first.
//
// In two cases it stops waiting and returns held false, and the flow then moves
// reserveSize bytes outside the pool. First, if the opposite flow holds a buffer: it
// may be blocked on a peer that will not read until we have read from it, which would
// deadlock. Second, if no flow to this destination has a buffer after starveTime: they
// may all be held by streams to other, stalled destinations.
func (f *flow) takeBuffer(ctx context.Context) (held, ok bool) {
	defer f.stopWaiting()
	levels := f.source.levels[:]
	for i, level := range levels {
		if !f.take(ctx, level) {
			giveBack(levels[:i])
			return false, ctx.Err() == nil
		}
		level.minFree.Observe(level.free())
	}
	f.starved = false
	return true, true
}

func (f *flow) take(ctx context.Context, level *credits) bool {
	select {
	case level.taken <- struct{}{}:
		return true
	default:
	}
	mayPass := func() bool { return f.opposite.holdingSince.Load() != 0 || f.starved && f.path.buffers.Load() == 0 }
	if mayPass() {
		return false
	}
	f.startWaiting()
	ticker := time.NewTicker(starveTime)
	defer ticker.Stop()
	for !mayPass() {
		select {
		case level.taken <- struct{}{}:
			return true
		case <-f.nudge:
		case <-ticker.C:
			f.starved = true
		case <-ctx.Done():
			return false
		}
	}
	return false
}

func (f *flow) startWaiting() {
	if f.waitingSince.Load() == 0 {
		f.waitingSince.Store(f.server.clock(time.Now()))
		f.source.waits.Inc()
		f.server.counters.waits.Inc()
		f.server.counters.waiting.Add(1)
	}
}

func (f *flow) stopWaiting() {
	if f.waitingSince.Swap(0) != 0 {
		f.server.counters.waiting.Add(-1)
	}
}

// move relays the first byte and what has come after it, and gives back the
// buffer if one is held.
func (f *flow) move(held bool) (readErr, writeErr error) {
	now, size := time.Now(), reserveSize
	if held {
		size = f.server.options.BufferSize
		f.holdingSince.Store(f.server.clock(now))
		select {
		case f.opposite.nudge <- struct{}{}:
		default:
		}
		defer giveBack(f.source.levels[:])
		defer f.holdingSince.Store(0)
		f.path.buffers.Add(1)
		defer f.path.buffers.Add(-1)
	} else {
		f.reserveSince.Store(f.server.clock(now))
		defer f.reserveSince.Store(0)
	}
	// Moving a deadline can wake a thread, so a busy flow does it seldom.
	if f.deadline.Sub(now) < fillTime/2 {
		f.deadline = now.Add(fillTime)
		readErr = f.from.SetReadDeadline(f.deadline)
	}
	// The first byte goes in front of the rest, not in a piece of its own: that
	// would shift both copies out of alignment, which can halve their speed.
	buffer := f.server.memory.Alloc(size)
	defer buffer.Release()
	p, n := buffer.Bytes(), 0
	p[0] = f.first[0]
	if readErr == nil {
		n, readErr = f.from.Read(p[1:])
	}
	n, writeErr = f.to.Write(p[:1+n])
	f.relayed.Add(uint64(n))
	return readErr, writeErr
}
