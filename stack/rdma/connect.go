package rdma

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net"
	"net/netip"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/credit"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/proof"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/setup"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/wire"
)

func addrPortOf(a net.Addr) netip.AddrPort {
	if ip, ok := a.(interface{ AddrPort() netip.AddrPort }); ok {
		return netip.AddrPortFrom(ip.AddrPort().Addr().Unmap(), ip.AddrPort().Port())
	}
	return netip.AddrPort{}
}

func addrOf(a net.Addr) netip.Addr { return addrPortOf(a).Addr() }

// newEnd is [setup.Config.NewEnd].
func (st *Stack) newEnd(control stack.Socket, providerName string, window int) (setup.End, error) {
	s, err := st.newSocket(control, providerName, window)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (st *Stack) newSocket(control lifeline, providerName string, window int) (*socket, error) {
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
	s := &socket{device: d, memory: d.memory, control: control, peer: control.RemoteAddr().String(), path: path}
	s.reader.free.L, s.writer.free.L = &s.mu, &s.mu
	if err := s.createQueuePair(window); err != nil {
		d.closeDomain(s.domain)
		st.leaveDevice(d)
		return nil, err
	}
	return s, nil
}

// propose sets the terms that this end asks for.
func (s *socket) propose(window int) {
	d, o := s.device, &s.device.stack.options
	s.proves = window != 0 && s.path.Transports != 0
	s.terms = stream.Terms{
		Ceph: window == 0, Elastic: window != 0, IWARP: s.path.Transports == verbs.IWARP, ChunkSize: o.BufferSize,
		Window:          min(window, d.limits.MaxDepth-credit.ExtraReceives-proof.Records),
		ConcurrentSends: min(o.ConcurrentSends, d.limits.MaxDepth-stream.SendReserve),
	}
	if s.terms.Ceph {
		s.terms.CephReceives = min(cephReceives(o, d.limits.Pinnable), d.limits.MaxDepth)
	}
}

// cephReceives returns how many receives to post in the ceph dialect, which has no
// credits to size a window by: as many as a busy native connection posts, limited to
// an eighth of the memlock limit.
func cephReceives(o *Options, pinnable int64) int {
	n := o.PeerCredits + credit.ExtraReceives
	if pinnable == 0 {
		return n
	}
	const fewest = 8
	return int(min(int64(n), max(pinnable/8/int64(max(o.BufferSize, chunk.CephSize)), fewest)))
}

func (s *socket) createQueuePair(window int) error {
	d, o := s.device, &s.device.stack.options
	if d.limits.MaxDepth <= stream.SendReserve {
		return fmt.Errorf("the queues of %s hold only %d requests", s.path.Device, d.limits.MaxDepth)
	}
	s.propose(window)
	config := verbs.QueuePairConfig{
		Path: s.path, SendDepth: s.terms.ConcurrentSends + stream.SendReserve, RecvDepth: s.terms.ReceiveDepth(), MaxSend: o.BufferSize,
	}
	if s.proves {
		config.RecvDepth, config.MaxSend = config.RecvDepth+proof.Records, max(config.MaxSend, proof.LargestRecord)
	}
	if !s.terms.Ceph {
		s.domain = d.newDomain(s.path)
	}
	if s.domain != nil {
		config.Domain, s.memory = s.domain.verbs, s.domain.memory
	}
	qp, err := d.verbs.NewQueuePair(config)
	if err != nil {
		return fmt.Errorf("create a queue pair: %w", err)
	}
	s.qp, s.local, s.arena = qp, qp.Endpoint(), s.memory.NewArena(qp)
	s.local.Reach.NeedsCM = s.local.Reach.NeedsCM || o.CM && s.path.Transports != 0
	if s.terms.IWARP && qp.MaxInline() < verbs.TrailerSize {
		err = fmt.Errorf("%s sends nothing inline, which iWARP needs for credits; use ms_type=async+posix", s.path.Device)
	} else if qp.MaxInline() < o.BufferSize {
		err = s.memory.Send.Prime()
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
		m.Init(stream.Config{Shared: d.shared(s.memory), QueuePair: qp, Arena: s.arena, ID: s.member.ID, Peer: s.peer, Writer: &s.member.Writer})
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
		Proof: s.proves, NoOffers: s.terms.IWARP && s.domain == nil, Callback: s.callback,
	}
}

// Connect implements [setup.End].
func (s *socket) Connect(peer wire.Hello, dialer bool) (err error) {
	first, second := peer.Endpoint, s.local
	if dialer {
		first, second = second, first
	}
	if s.route, err = verbs.Agree(first, second); err != nil {
		return err
	}
	if err := s.postReceives(peer); err != nil {
		return err
	}
	if s.route.CM {
		return s.prepareCall(peer, dialer)
	}
	if err := s.qp.Connect(peer.Endpoint, s.link(dialer)); err != nil {
		return fmt.Errorf("connect the queue pair: %w", err)
	}
	return nil
}

func (s *socket) postReceives(peer wire.Hello) error {
	s.agree(peer)
	pool, n := s.terms.FirstReceives(s.memory)
	receives, err := pool.Reserve(n)
	if err != nil {
		return err
	}
	var unproved error
	if s.proves {
		unproved = s.expectProof()
	}
	// Begin even after an error, because only the stream returns the chunks to their pool.
	s.update(func(m *stream.Stream) { err = m.Begin(s.terms, receives) })
	return cmp.Or(unproved, err)
}

// agree sets the terms. Each end takes the smaller of two values, so both reach the same.
func (s *socket) agree(peer wire.Hello) {
	t, o := &s.terms, &s.device.stack.options
	s.remote, s.proves = peer.Endpoint, s.proves && peer.Proof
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
	if t.InlineThreshold = o.InlineThreshold; peer.NoOffers {
		t.InlineThreshold = math.MaxInt
	}
}

func (s *socket) mtu() int { return min(s.local.MTU, s.remote.MTU) }

func (s *socket) link(dialer bool) verbs.Link {
	o := &s.device.stack.options
	link := verbs.Link{
		Dialer: dialer, ExportID: s.member.ID | stream.ExportID, Route: s.route, MTU: s.mtu(), MaxReads: min(s.local.MaxReads, s.remote.MaxReads),
		ServiceLevel: uint8(*o.ServiceLevel), TrafficClass: uint8(*o.DSCP),
	}
	if s.terms.Ceph {
		// These are Ceph's fixed attributes. Without credits, unlimited
		// receiver-not-ready retries are the only flow control. The delay between them
		// is 0.16 ms, where Ceph's is 5.12 ms.
		link.Route.GlobalRoute, link.HopLimit = true, 6
		link.AckTimeout, link.RetryCount, link.RNRRetryCount, link.MinRNRTimer = 18, 7, 7, 8
	} else {
		// An AckTimeout of 16 is 268 ms, which is long enough for a busy software device.
		link.HopLimit, link.AckTimeout, link.MinRNRTimer = 64, 16, 12
		link.RetryCount, link.RNRRetryCount = uint8(*o.RetryCount), uint8(*o.RNRRetryCount)
	}
	return link
}

// Established implements [setup.End].
func (s *socket) Established(ctx context.Context) error {
	if s.route.CM && s.awaited == nil {
		if err := s.makeCall(ctx); err != nil {
			return err
		}
	}
	return s.qp.Established(ctx)
}

// Open implements [setup.End].
func (s *socket) Open(passed setup.Failures) (err error) {
	st := s.device.stack
	s.endProof()
	s.reason = s.path.Reason + s.describeRoute()
	if len(passed) > 0 {
		s.reason += " (passed over " + passed.Error() + ")"
	}
	// Register under the socket's lock, so that the stack's Close never finds a
	// half-open socket.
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

// describeRoute returns what the negotiated route adds to the path's Reason.
func (s *socket) describeRoute() (text string) {
	if s.path.GIDIndexFor(s.route) != s.path.GIDIndex && s.call == nil {
		text += fmt.Sprintf("; on GID %d, as the peer has only RoCE v1", s.path.V1Index)
	}
	if s.route.PKey != 0 && s.call == nil {
		text += fmt.Sprintf("; in partition %#04x", s.route.PKey)
	}
	if s.call != nil {
		text += "; connected by rdma_cm"
	}
	return text
}
