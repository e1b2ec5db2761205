package rdma

import (
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

func addrOf(a net.Addr) netip.Addr {
	if tcp, ok := a.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// newSocket is [setup.Config.NewEnd].
func (st *Stack) newSocket(control stack.Socket, providerName string, window int) (setup.End, error) {
	p := st.provider(providerName)
	if p.problem != nil {
		return nil, p.problem
	}
	path, err := p.verbs.Choose(addrOf(control.LocalAddr()))
	if err != nil {
		return nil, err
	}
	st.ports.publish(st.options.Counters, path)
	d, err := st.useDevice(p, path.Device)
	if err != nil {
		return nil, err
	}
	s := &socket{device: d, control: control, peer: control.RemoteAddr().String(), path: path}
	s.reader.free.L, s.writer.free.L = &s.mu, &s.mu
	if err := s.createQueuePair(window); err != nil {
		st.leaveDevice(d)
		return nil, err
	}
	return s, nil
}

// createQueuePair also sets the terms that this end proposes.
func (s *socket) createQueuePair(window int) error {
	d, o := s.device, &s.device.stack.options
	if d.limits.MaxDepth <= stream.SendReserve {
		return fmt.Errorf("the queues of %s hold only %d requests", s.path.Device, d.limits.MaxDepth)
	}
	s.terms = stream.Terms{
		Ceph: window == 0, Elastic: window != 0, ChunkSize: o.BufferSize,
		Window:          min(window, d.limits.MaxDepth-credit.ExtraReceives),
		ConcurrentSends: min(o.ConcurrentSends, d.limits.MaxDepth-stream.SendReserve),
	}
	qp, err := d.verbs.NewQueuePair(verbs.QueuePairConfig{
		Path: s.path, SendDepth: s.terms.ConcurrentSends + stream.SendReserve, RecvDepth: s.terms.ReceiveDepth(), MaxSend: o.BufferSize,
	})
	if err != nil {
		return fmt.Errorf("create a queue pair: %w", err)
	}
	s.qp, s.local, s.arena = qp, qp.Endpoint(), d.memory.NewArena(qp)
	if qp.MaxInline() < o.BufferSize {
		err = d.memory.Send.Prime()
	}
	if err == nil {
		d.settleEvents()
		err = d.dispatcher.Join(&s.member, s)
	}
	if err != nil {
		qp.Close()
		return err
	}
	s.update(func(m *stream.Stream) {
		m.Init(stream.Config{Shared: d.shared(), QueuePair: qp, Arena: s.arena, ID: s.member.ID, Peer: s.peer, Writer: &s.member.Writer})
	})
	d.worker.counters.CreatedQueuePairs.Inc()
	d.worker.counters.ActiveQueuePairs.Add(1)
	return nil
}

// Hello implements [setup.End].
func (s *socket) Hello() wire.Hello {
	return wire.Hello{
		Version: wire.Version, Provider: s.device.key.provider,
		Window: s.terms.Window, ChunkSize: s.terms.ChunkSize, Elastic: s.terms.Elastic, Endpoint: s.local,
	}
}

// Connect implements [setup.End].
func (s *socket) Connect(peer wire.Hello, dialer bool) error {
	s.agree(peer)
	pool, n := s.terms.FirstReceives(s.device.memory)
	receives, err := pool.Reserve(n)
	if err == nil {
		s.update(func(m *stream.Stream) { err = m.Begin(s.terms, receives) })
	}
	if err != nil {
		return err
	}
	if err := s.qp.Connect(peer.Endpoint, s.link(dialer)); err != nil {
		return fmt.Errorf("connect the queue pair: %w", err)
	}
	return nil
}

// agree sets the terms. Each end takes the smaller of two values, so both reach the same.
func (s *socket) agree(peer wire.Hello) {
	t, o := &s.terms, &s.device.stack.options
	s.remote = peer.Endpoint
	if t.Ceph {
		t.InlineThreshold = math.MaxInt
		return
	}
	t.Elastic = peer.Elastic
	t.Window = min(t.Window, peer.Window)
	t.ChunkSize = min(t.ChunkSize, peer.ChunkSize)
	t.ReturnMark = credit.Scale(o.PeerCreditsHiw, o.PeerCredits, t.Window)
	t.ConcurrentSends = min(t.ConcurrentSends, credit.Scale(o.ConcurrentSends, o.PeerCredits, t.Window))
	t.PullDepth = min(s.device.limits.MaxReads, s.local.MaxReads, s.remote.MaxReads, stream.MaxPulls)
	t.InlineThreshold = o.InlineThreshold
}

func (s *socket) mtu() int { return min(s.local.MTU, s.remote.MTU) }

func (s *socket) link(dialer bool) verbs.Link {
	o := &s.device.stack.options
	link := verbs.Link{
		Dialer: dialer, MTU: s.mtu(), MaxReads: min(s.local.MaxReads, s.remote.MaxReads),
		ServiceLevel: uint8(*o.ServiceLevel), TrafficClass: uint8(*o.DSCP),
	}
	if s.terms.Ceph {
		// Ceph's fixed attributes. With no credits, only endless retries hold a sender back.
		link.GlobalRoute, link.HopLimit = true, 6
		link.AckTimeout, link.RetryCount, link.RNRRetryCount, link.MinRNRTimer = 18, 7, 7, 18
	} else {
		// An acknowledgement is awaited for 268 ms, which outlasts a busy software device.
		link.HopLimit, link.AckTimeout, link.MinRNRTimer = 64, 16, 12
		link.RetryCount, link.RNRRetryCount = uint8(*o.RetryCount), uint8(*o.RNRRetryCount)
	}
	return link
}

// Established implements [setup.End].
func (s *socket) Established(ctx context.Context) error { return s.qp.Established(ctx) }

// Open implements [setup.End].
func (s *socket) Open(passed setup.Failures) (err error) {
	st := s.device.stack
	s.reason = s.path.Reason
	if len(passed) > 0 {
		s.reason += " (passed over " + passed.Error() + ")"
	}
	// Under the socket's lock, so that the stack's Close finds it open or not at all.
	s.update(func(m *stream.Stream) {
		if err = st.beginTask(func() { st.sockets[s] = struct{}{} }); err == nil {
			m.Start()
		}
	})
	if err != nil {
		return err
	}
	go func() {
		defer st.tasks.Done()
		s.supervise()
	}()
	st.rouseWatchdog()
	return nil
}
