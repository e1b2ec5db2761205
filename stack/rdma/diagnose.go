package rdma

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/clock"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

// A diagnosis collects findings.
type diagnosis struct {
	now      clock.Instant
	findings []stack.Finding
}

// stalled reports whether something that began at since is old enough to report.
func (d *diagnosis) stalled(since clock.Instant) bool {
	return since != 0 && d.now.Since(since) >= stream.StallAge
}

func (d *diagnosis) add(cause stack.Cause, peer string, since clock.Instant, advice, format string, args ...any) {
	d.findings = append(d.findings, stack.Finding{
		Cause: cause, Peer: peer, AgeSeconds: d.now.Since(since).Seconds(), Detail: fmt.Sprintf(format, args...), Advice: advice,
	})
}

// Diagnose implements [stack.Diagnoser]. It returns the stalls that have lasted at
// least a second, oldest first.
func (st *Stack) Diagnose() []stack.Finding {
	d := &diagnosis{now: st.clock.Now()}
	holder, held := "", 0 // the peer of the socket with the most lent chunks
	st.eachSocket(func(s *socket, v *stream.Snapshot) {
		if v.Active() {
			d.sendsOf(s, v)
			d.readsOf(s, v)
		}
		if v.LentChunks > held {
			holder, held = s.peer, v.LentChunks
		}
	})
	for _, dev := range st.openDevices() {
		for _, memory := range dev.memories() {
			d.pools(memory, holder)
		}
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

func (d *diagnosis) sendsOf(s *socket, v *stream.Snapshot) {
	o := &s.device.stack.options
	peerIs, advice := "answers probes, so it is alive and not reading", "Run msgrctl why at the peer to see what its reader is doing."
	if silence := d.now.Since(v.LastHeard); silence >= stream.StallAge {
		peerIs = fmt.Sprintf("has been silent for %.1fs", silence.Seconds())
		advice = fmt.Sprintf("See whether the peer's process is stopped. The connection fails after at most %v of silence.", o.Timeout)
	}
	switch {
	case v.BlockedIn == stream.ForPeerCredit && d.stalled(v.BlockedAt):
		d.add(stack.NoCredits, s.peer, v.BlockedAt, advice,
			"A write waits because all %d credits are with the peer, which %s.", v.PeerWindow, peerIs)
	case v.BlockedIn == stream.ForCredit && d.stalled(v.BlockedAt):
		d.add(stack.NoCredits, s.peer, v.BlockedAt, "Look for a dead peer, or raise ms_async_rdma_credits.",
			"A write waits because all %d credits of the stack are in use, %d of them by this connection.", o.Credits, v.SendsInFlight)
	case v.BlockedIn == stream.ForChunk && d.stalled(v.BlockedAt):
		d.add(stack.NoCredits, s.peer, v.BlockedAt, "Look for a dead peer, or raise ms_async_rdma_send_buffers.",
			"A write waits because all %d send chunks are in use.", s.memory.Send.State().Total)
	case d.stalled(v.PullDue):
		d.add(stack.PeerNotReading, s.peer, v.PullDue, advice,
			"%d large pieces wait to be pulled by the peer, which %s.", v.Offers, peerIs)
	}

	if !d.stalled(v.CompletionDue) {
		return
	}
	advice = "Check the link and its counters (msgrctl doctor)."
	if v.Ceph {
		advice = "See whether the peer is reading: the ceph dialect has no credits, so a full peer looks the same. " + advice
	}
	d.add(stack.CompletionsLate, s.peer, v.CompletionDue, advice,
		"%d requests posted to %s have not completed.", v.Requests, s.path.Device)
}

func (d *diagnosis) readsOf(s *socket, v *stream.Snapshot) {
	if d.stalled(v.FullFrom) {
		d.add(stack.RxChunksHeld, s.peer, v.FullFrom,
			"Nothing is reading this connection now: look for a slow handler, or a goroutine that no longer calls Read.",
			"%d records with %d bytes lie unread and fill the window, so the peer cannot send.", v.UnreadRecords, v.UnreadBytes)
	}
}

func (d *diagnosis) pools(memory *chunk.Memory, holder string) {
	for _, p := range memory.Pools() {
		// A large message that is arriving holds the pull pool by itself.
		if p != memory.Pull {
			d.pool(p.State(), holder)
		}
	}
}

func (d *diagnosis) pool(p chunk.State, holder string) {
	if d.stalled(p.StarvedAt) && p.Lent > 0 {
		d.add(stack.RxChunksHeld, holder, p.StarvedAt,
			"Release retained messages and buffers, or copy what must be kept; see inqueue_rx_chunks. "+
				"A large message that is still arriving holds chunks too, and frees them by itself.",
			"The application holds %d of the %s pool's %d chunks, and no more can be lent, so reads now copy.", p.Lent, p.Name, p.Total)
	}
	if r := p.Refusal; r.Err != nil && p.Free < r.Need && d.now.Since(r.Last) < chunk.RefusalMemory && d.stalled(r.First) {
		d.add(stack.RxPoolExhausted, "", r.First,
			"Raise ms_async_rdma_receive_buffers or ulimit -l, lower ms_async_rdma_peer_credits, or close connections.",
			"New connections are refused, for each needs %d receive chunks: %v.", r.Need, r.Err)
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
