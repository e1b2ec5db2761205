package health

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/stack"
)

// This file reads TCP_INFO, to tell a fault of the network from one of the peer.

// A link counts as lossy if it retransmitted lossyPercent of the segments in one measuring
// window. A window stays open until it has enoughSegments, within these bounds.
const (
	shortestWindow, longestWindow = 2 * time.Second, 10 * time.Second
	enoughSegments                = 200
	lossyPercent, leastLost       = 2, 5
)

// A loss is what is known of a socket's retransmissions.
type loss struct {
	looked, opened, since time.Duration // since is 0 unless the last window was lossy
	sent, resent          uint32        // when the window opened
	lastSent, lastResent  uint32        // in the last one
}

// WantsTCP reports whether NoteTCP is due.
func (h *Monitor) WantsTCP(now time.Duration) bool {
	return h.loss.looked == 0 || now-h.loss.looked >= shortestWindow && h.wrote.since > h.loss.looked-shortestWindow
}

// NoteTCP takes the state of the socket, which is nil if it is not TCP.
func (h *Monitor) NoteTCP(tcp *stack.TCPInfo, now time.Duration) {
	l := &h.loss
	if l.looked = now; tcp == nil {
		return
	}
	// A busy host acknowledges late, and TCP then resends what was never lost.
	lost := tcp.RetransmittedSegments - tcp.NeedlessSegments
	sent, resent := tcp.SentSegments-l.sent, uint32(max(int32(lost-l.resent), 0))
	if l.opened != 0 && sent < enoughSegments && now-l.opened < longestWindow {
		return
	}
	if l.opened == 0 || resent < leastLost || 100*uint64(resent) < lossyPercent*uint64(sent) {
		l.since = 0
	} else if !h.Losing(now) {
		l.since = l.opened
	}
	l.opened, l.sent, l.resent, l.lastSent, l.lastResent = now, tcp.SentSegments, lost, sent, resent
}

// Losing reports whether the link has lately lost packets.
func (h *Monitor) Losing(now time.Duration) bool {
	return h.loss.since != 0 && now-h.loss.opened <= longestWindow+shortestWindow
}

func (r *Report) lossFinding(name string) stack.Finding {
	return finding(stack.NetworkLosing, clock.Age(r.Now, r.loss.since),
		fmt.Sprintf("The path to %s loses packets: %d of the last %d TCP segments had to be sent again.", name, r.loss.lastResent, r.loss.lastSent),
		"Look at the error and drop counters of the interfaces and switches on the way. `msgr-bench mesh` shows which host or link it is.")
}

// blackHole reports whether the kernel has timed out again and again on one segment.
func blackHole(tcp *stack.TCPInfo) bool {
	return tcp != nil && tcp.Timeouts >= 2 && tcp.UnackedSegments > 0
}

func blackHoleFinding(name string, tcp *stack.TCPInfo, lasted time.Duration) stack.Finding {
	const ethernetSegment = 1460
	detail := fmt.Sprintf("Packets to %s go unacknowledged: TCP has retransmitted the same segment %d times.", name, tcp.Timeouts)
	advice := "The peer's kernel would answer for a frozen process. So its host is down, or the path is: check the link, routes and firewalls."
	hears := time.Duration(tcp.LastReceiveMillis)*time.Millisecond < lasted/2
	onlySmallCrossed := tcp.BytesAcked < uint64(max(tcp.SegmentSize, ethernetSegment)) && tcp.UnackedSegments > 1
	switch {
	case hears:
		detail += " The peer's packets still arrive."
		advice = fmt.Sprintf("The path drops packets one way, or only large ones. Compare the MTU along it; segments here have %d bytes.", tcp.SegmentSize)
	case onlySmallCrossed:
		detail += " Only small packets have ever crossed."
		advice = fmt.Sprintf("That is how an MTU black hole looks. Compare the MTU along the path; segments here have %d bytes.", tcp.SegmentSize)
	case tcp.SegmentSize > ethernetSegment:
		advice += fmt.Sprintf(" Or the path's MTU is too small for segments of %d bytes.", tcp.SegmentSize)
	}
	return finding(stack.NetworkLosing, lasted, detail, advice)
}

// droppedHere reports whether this host's own interface refuses a segment.
// The kernel counts that one as unsent, so it never times out.
func droppedHere(tcp *stack.TCPInfo) bool {
	return tcp != nil && tcp.UnsentBytes > 0 && tcp.UnackedSegments == 0 && tcp.PeerWindow >= 2*tcp.SegmentSize &&
		time.Duration(tcp.LastSendMillis)*time.Millisecond >= StallAge
}

func droppedHereFinding(name string, tcp *stack.TCPInfo) stack.Finding {
	return finding(stack.NetworkLosing, time.Duration(tcp.LastSendMillis)*time.Millisecond,
		fmt.Sprintf("Packets to %s do not leave this host, though the peer has room for them.", name),
		fmt.Sprintf("Look at this host's firewall and interface, and compare the MTU at both ends of its link; segments here have %d bytes.", tcp.SegmentSize))
}

// linkIsTheLimit reports whether the kernel holds bytes that the peer has room for.
func linkIsTheLimit(tcp *stack.TCPInfo) bool {
	return tcp != nil && tcp.UnsentBytes > 0 && tcp.UnackedSegments > 0 &&
		uint64(tcp.PeerWindow) > uint64(tcp.UnackedSegments+2)*uint64(tcp.SegmentSize)
}

func (r *Report) slowLinkFinding(name string, tcp *stack.TCPInfo, lasted time.Duration) stack.Finding {
	return finding(stack.NetworkSlow, lasted,
		fmt.Sprintf("The path to %s carries less than we send%s. The peer has room for more, and a round trip takes %v.",
			name, r.describeQueue(), (time.Duration(tcp.RTTMicros)*time.Microsecond).Round(100*time.Microsecond)),
		"Send less, or look for a slow or crowded link on the way.")
}

// liveness describes a peer that does not keep up. It can tell slow from frozen because a
// live peer that blocks us still sends a keepalive about once per StallAge.
func liveness(silent time.Duration, tcp *stack.TCPInfo) (state, advice string) {
	switch {
	case silent < StallAge && tcp != nil:
		return "it is alive", "The peer is alive and the network delivers, so its handler is slow. Run `msgrctl why` there."
	case silent < StallAge:
		return "it is alive", "The peer is alive, so its handler or the link is slow. Run `msgrctl why` there."
	case silent < 2*StallAge:
		return "it has gone quiet", "Run `msgrctl why` at the peer. If that gets no answer, the peer is frozen or cut off."
	case tcp != nil && tcp.UnackedSegments == 0:
		return "it is silent while its kernel answers, so it is frozen", "The peer's kernel acknowledges our packets, and the process is silent. Check whether it is frozen: stopped, swapping or in a debugger."
	}
	return "it is silent", "The peer is silent. Check whether its process is frozen or its link is down."
}
