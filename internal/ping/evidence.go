package ping

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// pending reports whether some of what was sent has yet to reach the peer's host.
func pending(d messenger.ConnDump) bool {
	tcp, rdma := d.Socket.TCP, d.Socket.RDMA
	return d.QueuedBytes > 0 || tcp != nil && tcp.UnackedSegments+tcp.UnsentBytes > 0 || rdma != nil && rdma.OffersPending > 0
}

// taken reports whether a message that was sent so long ago has left, and the peer has been heard since.
func taken(d messenger.ConnDump, ago time.Duration) bool {
	return !pending(d) && d.LastHeardSeconds < ago.Seconds()
}

// whyStuck says what the Conn shows, from before a message was sent and after its time ran out.
func whyStuck(before, after messenger.ConnDump, size int) string {
	was, tcp := before.Socket.TCP, after.Socket.TCP
	switch {
	case !pending(after):
		return "it has left this host; the peer is frozen or busy, or its answer is lost"
	case was == nil || tcp == nil:
		return "it has not all left this host; check the MTU and the error counters of each port on the way"
	}
	acked := tcp.BytesAcked - was.BytesAcked
	// A segment that this host's own interface drops counts as unsent, and never times out.
	dropped := tcp.Timeouts > 0 || tcp.UnackedSegments == 0 && tcp.UnsentBytes > 0
	switch segment := tcp.SegmentSize; {
	case tcp.UnackedSegments == 0 && tcp.PeerWindow < segment:
		return "the peer's host acknowledges, but its program does not read"
	case dropped && acked < uint64(segment) && size > smallSize:
		return fmt.Sprintf("small messages pass, but no TCP segment of %d bytes does; look for a port with a smaller MTU on the way", segment)
	case dropped:
		return "TCP gets nothing through; the network drops packets, or the host has gone"
	}
	return fmt.Sprintf("only %d bytes were acknowledged; the link or the peer is slow, or --timeout is too short", acked)
}

// resentPercent takes every segment to be full, as those of large messages are.
func resentPercent(before, after *stack.TCPInfo) float64 {
	resent := float64(after.RetransmittedSegments-before.RetransmittedSegments) - float64(after.NeedlessSegments-before.NeedlessSegments)
	// The peer may not yet have said that the last segment or two were needless.
	const noise = 2
	if resent <= noise {
		return 0
	}
	delivered := float64(after.BytesAcked-before.BytesAcked) / float64(max(after.SegmentSize, 1))
	return 100 * resent / (resent + delivered)
}
