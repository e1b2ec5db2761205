package rdma

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

// failures are the reasons why each provider could not be used.
type failures []error

func (f failures) Unwrap() []error { return f }

func (f failures) Error() string {
	lines := make([]string, len(f))
	for i, err := range f {
		lines[i] = err.Error()
	}
	return strings.Join(lines, "; ")
}

// A handshake sets up one connection, on either end and in either dialect.
type handshake struct {
	stack   *Stack
	ctx     context.Context
	control stack.Socket
	dialer  bool
	passed  failures // the providers that were tried and did not work
}

// run calls exchange, with ctx ending its reads and writes. It returns a queue
// pair or, if exchange says so, the TCP connection; or else it closes that.
func (h *handshake) run(exchange func() (stack.Socket, error)) (stack.Socket, error) {
	stop := context.AfterFunc(h.ctx, func() { h.control.Close() })
	result, err := exchange()
	if !stop() {
		err = context.Cause(h.ctx)
	}
	if err == nil {
		err = h.control.SetDeadline(time.Time{})
	}
	if s, ok := result.(*socket); ok {
		if err == nil {
			err = s.open(h.passed)
		}
		if err != nil {
			s.abandon()
		}
	}
	if err != nil {
		h.control.Close()
		return nil, err
	}
	h.stack.noteChoice(result)
	return result, nil
}

func addrOf(a net.Addr) netip.Addr {
	if tcp, ok := a.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// newSocket makes a queue pair, for connect and then open or abandon.
// window is the most that the handshake can agree on, and 0 in the ceph dialect.
func (h *handshake) newSocket(p provider, window int) (*socket, error) {
	if p.problem != nil {
		return nil, p.problem
	}
	st, o := h.stack, &h.stack.options
	path, err := p.verbs.Choose(addrOf(h.control.LocalAddr()))
	if err != nil {
		return nil, err
	}
	st.ports.publish(o.Counters, path)
	d, err := st.useDevice(p.verbs, path.Device)
	if err != nil {
		return nil, err
	}
	s := &socket{
		stack: st, counters: st.counters, device: d, control: h.control, peer: h.control.RemoteAddr().String(),
		path: path, ceph: window == 0, arena: arena{device: d},
	}
	if err := s.createQueuePair(window); err != nil {
		st.releaseDevice(d)
		return nil, err
	}
	return s, nil
}

// sendReserve is the part of a send queue that is not for data.
const sendReserve = controlSends + maxPulls + 1

func (s *socket) createQueuePair(window int) error {
	d, o := s.device, &s.stack.options
	if d.limits.MaxDepth <= sendReserve {
		return fmt.Errorf("the queues of %s hold only %d requests", s.path.Device, d.limits.MaxDepth)
	}
	s.window = min(window, d.limits.MaxDepth-extraReceives)
	s.concurrentSends = min(o.ConcurrentSends, d.limits.MaxDepth-sendReserve)
	s.pool = &d.receivePool
	if s.ceph {
		s.pool = &d.cephPool
	}
	for _, w := range []*waiter{&s.reader, &s.writer} {
		w.dispatcher, w.wake = &d.dispatcher, make(chan struct{}, 1)
	}
	s.creditClaim.writer, s.chunkClaim.writer = &s.writer, &s.writer

	qp, err := d.verbs.NewQueuePair(verbs.QueuePairConfig{
		Path: s.path, SendDepth: s.concurrentSends + sendReserve, RecvDepth: s.receiveDepth(), MaxSend: o.BufferSize,
	})
	if err != nil {
		return fmt.Errorf("create a queue pair: %w", err)
	}
	s.qp, s.local, s.maxInline = qp, qp.Endpoint(), qp.MaxInline()
	if s.maxInline < o.BufferSize {
		err = d.primeSendPool()
	}
	if err == nil {
		d.settleEvents()
		err = d.enter(s)
	}
	if err != nil {
		qp.Close()
		return err
	}
	s.counters.createdQueuePairs.Inc()
	s.counters.activeQueuePairs.Add(1)
	return nil
}

func (s *socket) receiveDepth() int {
	if s.ceph {
		return cephReceives
	}
	return s.window + extraReceives
}

// hello describes this end, or after connect what was agreed.
func (s *socket) hello() wire.Hello {
	h := wire.Hello{
		Version: wire.Version, Provider: s.device.key.provider,
		Window: s.window, ChunkSize: s.stack.options.BufferSize, Endpoint: s.local,
	}
	if s.chunkSize != 0 {
		h.ChunkSize = s.chunkSize
	}
	return h
}

// connect agrees with the peer's proposal, posts the receives and connects the queue pair.
func (s *socket) connect(peer wire.Hello, dialer bool) error {
	o := &s.stack.options
	s.mu.Lock()
	link := s.agreeLocked(peer)
	var err error
	if s.unposted, err = s.pool.reserve(nil, s.receiveDepth()); err == nil {
		s.repostLocked()
		err = s.fault
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	link.Dialer, link.ServiceLevel, link.TrafficClass = dialer, uint8(*o.ServiceLevel), uint8(*o.DSCP)
	if err := s.qp.Connect(peer.Endpoint, link); err != nil {
		return fmt.Errorf("connect the queue pair: %w", err)
	}
	return nil
}

// agreeLocked sets the terms. Each end takes the smaller of two values, so both reach the same.
func (s *socket) agreeLocked(peer wire.Hello) verbs.Link {
	o := &s.stack.options
	s.remote = peer.Endpoint
	s.mtu = min(s.local.MTU, s.remote.MTU)
	link := verbs.Link{MTU: s.mtu, MaxReads: min(s.local.MaxReads, s.remote.MaxReads)}
	if s.ceph {
		s.chunkSize, s.signalEvery, s.inlineThreshold = o.BufferSize, 1, math.MaxInt
		// Ceph's fixed attributes. With no credits, only endless retries hold a sender back.
		link.GlobalRoute, link.HopLimit = true, 6
		link.AckTimeout, link.RetryCount, link.RNRRetryCount, link.MinRNRTimer = 18, 7, 7, 18
	} else {
		s.window = min(s.window, peer.Window)
		s.chunkSize = min(o.BufferSize, peer.ChunkSize)
		s.returnMark = credit.Scale(o.PeerCreditsHiw, o.PeerCredits, s.window)
		s.concurrentSends = min(s.concurrentSends, credit.Scale(o.ConcurrentSends, o.PeerCredits, s.window))
		s.signalEvery = min(max(s.concurrentSends/2, 1), 16)
		s.pullDepth = min(s.device.limits.MaxReads, link.MaxReads, maxPulls)
		s.inlineThreshold = o.InlineThreshold
		s.ledger, s.fewestCredits = credit.New(s.window, s.returnMark), s.window
		s.offers, s.pulls = newRing[pendingOffer](s.window), newRing[arrival](s.pullDepth)
		// An acknowledgement is awaited for 268 ms, which outlasts a busy software device.
		link.HopLimit, link.AckTimeout, link.MinRNRTimer = 64, 16, 12
		link.RetryCount, link.RNRRetryCount = uint8(*o.RetryCount), uint8(*o.RNRRetryCount)
	}
	s.inFlight = newRing[request](s.concurrentSends + sendReserve)
	s.posted, s.records = newRing[*chunk](s.receiveDepth()), newRing[arrival](s.receiveDepth())
	return link
}

// open ends the handshake. The peer may have sent, and even closed, already.
func (s *socket) open(passed failures) error {
	st := s.stack
	s.reason = s.path.Reason
	if len(passed) > 0 {
		s.reason += " (passed over " + passed.Error() + ")"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := st.beginTask(func() { st.sockets[s] = struct{}{} }); err != nil {
		return err
	}
	s.state, s.lastHeard = open, st.now()
	if s.fault != nil {
		s.failLocked(s.fault)
	}
	s.advanceLocked()
	go func() {
		defer st.tasks.Done()
		s.supervise()
	}()
	st.rouseWatchdog()
	return nil
}

// abandon ends a socket that was never opened.
func (s *socket) abandon() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.tearDown(false)
}
