package stack

// TCPInfo is the kernel's view of a TCP connection.
type TCPInfo struct {
	State string `json:"state"` // such as "established" or "close_wait"

	RTTMicros         uint32 `json:"rtt_us"` // smoothed
	RTTVarianceMicros uint32 `json:"rtt_variance_us"`
	RTOMicros         uint32 `json:"rto_us"` // the retransmission timeout

	SegmentSize      uint32 `json:"segment_size"`      // bytes
	CongestionWindow uint32 `json:"congestion_window"` // segments
	PeerWindow       uint32 `json:"peer_window"`       // bytes that the peer has room for; always 0 before Linux 5.4

	UnackedSegments uint32 `json:"unacked_segments"`
	UnsentBytes     uint32 `json:"unsent_bytes"` // written, and still waiting in the kernel
	UnreadBytes     uint32 `json:"unread_bytes"` // received, and still waiting in the kernel

	Timeouts              uint32 `json:"timeouts"` // in a row, of the oldest unacknowledged segment
	RetransmittedSegments uint32 `json:"retransmitted_segments"`
	NeedlessSegments      uint32 `json:"needless_segments"` // retransmitted, and the peer said that it had them already
	SentSegments          uint32 `json:"sent_segments"`     // with data, retransmissions included

	BytesAcked    uint64 `json:"bytes_acked"`
	BytesReceived uint64 `json:"bytes_received"`

	LastSendMillis    uint32 `json:"last_send_ms"` // since data was last sent
	LastReceiveMillis uint32 `json:"last_receive_ms"`
}
