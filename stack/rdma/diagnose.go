package rdma

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

const (
	// stallAge is how long something must be stuck to be a finding.
	stallAge = time.Second

	// refusalMemory is how long a refused connection counts as going on. It
	// outlasts a messenger's longest pause between dials.
	refusalMemory = 30 * time.Second
)

// A diagnosis collects findings.
type diagnosis struct {
	now      instant
	findings []stack.Finding
}

// stalled reports whether something that began at since is old enough to report.
func (d *diagnosis) stalled(since instant) bool { return since != 0 && d.now.since(since) >= stallAge }

func (d *diagnosis) add(cause stack.Cause, peer string, since instant, advice, format string, args ...any) {
	d.findings = append(d.findings, stack.Finding{
		Cause: cause, Peer: peer, AgeSeconds: d.now.since(since).Seconds(), Detail: fmt.Sprintf(format, args...), Advice: advice,
	})
}

// Diagnose returns the stalls that have lasted a second or more, oldest first.
func (st *Stack) Diagnose() []stack.Finding {
	d := &diagnosis{now: st.now()}
	var holder *socket // of the most lent chunks
	st.eachSocket(func(s *socket) {
		if s.state == open || s.state == lingering {
			d.sendsOfLocked(s)
			d.readsOfLocked(s)
		}
		if s.lent.Load() > 0 && (holder == nil || s.lent.Load() > holder.lent.Load()) {
			holder = s
		}
	})
	for _, dev := range st.openDevices() {
		d.pool(&dev.receivePool, holder)
		d.pool(&dev.cephPool, holder)
	}
	st.mu.Lock()
	listeners := slices.Collect(maps.Keys(st.listeners))
	st.mu.Unlock()
	for _, l := range listeners {
		d.handshakes(l)
	}
	slices.SortStableFunc(d.findings, func(a, b stack.Finding) int { return cmp.Compare(b.AgeSeconds, a.AgeSeconds) })
	return d.findings
}

func (d *diagnosis) sendsOfLocked(s *socket) {
	o := &s.stack.options
	peerIs, advice := "answers probes, so it is alive and not reading", "Run msgrctl why at the peer to see what its reader is doing."
	if silence := d.now.since(s.lastHeard); silence >= stallAge {
		peerIs = fmt.Sprintf("has been silent for %.1fs", silence.Seconds())
		advice = fmt.Sprintf("See whether the peer's process is stopped. The connection fails after at most %v of silence.", o.Timeout)
	}
	switch {
	case s.blockedIn == QueuePeerCredits && d.stalled(s.blockedAt):
		d.add(stack.NoCredits, s.peer, s.blockedAt, advice,
			"A write waits because all %d credits are with the peer, which %s.", s.window, peerIs)
	case s.blockedIn == QueueCredits && d.stalled(s.blockedAt):
		d.add(stack.NoCredits, s.peer, s.blockedAt, "Look for a dead peer, or raise ms_async_rdma_credits.",
			"A write waits because all %d credits of the stack are in use, %d of them by this connection.", o.Credits, s.dataInFlight)
	case s.blockedIn == QueueSendBuffers && d.stalled(s.blockedAt):
		d.add(stack.NoCredits, s.peer, s.blockedAt, "Look for a dead peer, or raise ms_async_rdma_send_buffers.",
			"A write waits because all %d send chunks are in use.", s.counters.sendPools.total.Load())
	case s.offers.len() > 0 && d.stalled(max(s.offers.at(0).postedAt, s.lastPulled)):
		d.add(stack.PeerNotReading, s.peer, max(s.offers.at(0).postedAt, s.lastPulled), advice,
			"%d large pieces wait to be pulled by the peer, which %s.", s.offers.len(), peerIs)
	}

	r := s.oldestLocked(func(r *request) bool { return r.signalled })
	if r == nil || !d.stalled(max(r.postedAt, s.lastCompletion)) {
		return
	}
	advice = "Check the link and its counters (msgrctl doctor)."
	if s.ceph {
		advice = "See whether the peer is reading: the ceph dialect has no credits, so a full peer looks the same. " + advice
	}
	d.add(stack.CompletionsLate, s.peer, max(r.postedAt, s.lastCompletion), advice,
		"%d requests posted to %s have not completed.", s.inFlight.len(), s.path.Device)
}

func (d *diagnosis) readsOfLocked(s *socket) {
	if d.stalled(s.fullSince) && s.recordsTaken == s.takenAtLastLook {
		d.add(stack.RxChunksHeld, s.peer, s.fullSince,
			"Nothing is reading this connection now: look for a slow handler, or a goroutine that no longer calls Read.",
			"%d records with %d bytes lie unread and fill the window, so the peer cannot send.", s.records.len(), s.unreadBytes)
	}
}

func (d *diagnosis) pool(p *pool, holder *socket) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.stalled(p.starvedAt) && p.lent > 0 {
		peer := ""
		if holder != nil {
			peer = holder.peer
		}
		d.add(stack.RxChunksHeld, peer, p.starvedAt,
			"Release retained messages and buffers, or copy what must be kept; see inqueue_rx_chunks. "+
				"A large message that is still arriving holds chunks too, and frees them by itself.",
			"The application holds %d of the %s pool's %d chunks, and no more can be lent, so reads now copy.", p.lent, p.name, p.total)
	}
	if r := p.refusal; r.err != nil && len(p.free) < r.need && d.now.since(r.last) < refusalMemory && d.stalled(r.first) {
		d.add(stack.RxPoolExhausted, "", r.first,
			"Raise ms_async_rdma_receive_buffers or ulimit -l, lower ms_async_rdma_peer_credits, or close connections.",
			"New connections are refused, for each needs %d receive chunks: %v.", r.need, r.err)
	}
}

func (d *diagnosis) handshakes(l *listener) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var oldest *pending
	stalled := 0
	for _, p := range l.shaking {
		// With Fallback, a silent peer is about to be served as plain TCP.
		if d.stalled(p.since) && (p.spoke.Load() || !l.stack.options.Fallback) {
			oldest = cmp.Or(oldest, p)
			stalled++
		}
	}
	if oldest != nil {
		d.add(stack.HandshakesPending, oldest.peer, oldest.since,
			fmt.Sprintf("See what connects from there. Each is dropped after %v.", l.stack.options.HandshakeTimeout),
			"%d connections to %s have not finished the RDMA handshake.", stalled, l.Addr())
	}
}
