package stack

// TCPInfo is the kernel's state for a TCP connection, mostly from the TCP_INFO socket
// option. It is available only on Linux.
type TCPInfo struct {
	State string `json:"state"` // such as "established" or "close_wait"

	RTTMicros         uint32 `json:"rtt_us"` // smoothed round-trip time
	RTTVarianceMicros uint32 `json:"rtt_variance_us"`
	RTOMicros         uint32 `json:"rto_us"` // the retransmission timeout

	SegmentSize      uint32 `json:"segment_size"`      // maximum segment size, in bytes
	CongestionWindow uint32 `json:"congestion_window"` // in segments
	PeerWindow       uint32 `json:"peer_window"`       // the peer's receive window, in bytes; 0 before Linux 5.4

	UnackedSegments uint32 `json:"unacked_segments"` // sent but not yet acknowledged
	UnsentBytes     uint32 `json:"unsent_bytes"`     // written by the application but not yet sent
	UnreadBytes     uint32 `json:"unread_bytes"`     // received but not yet read by the application

	Timeouts              uint32 `json:"timeouts"`               // consecutive retransmission timeouts
	RetransmittedSegments uint32 `json:"retransmitted_segments"` // total for the connection
	NeedlessSegments      uint32 `json:"needless_segments"`      // spurious retransmissions, as reported by D-SACK
	SentSegments          uint32 `json:"sent_segments"`          // data segments, including retransmissions

	BytesAcked    uint64 `json:"bytes_acked"`
	BytesReceived uint64 `json:"bytes_received"`

	LastSendMillis    uint32 `json:"last_send_ms"`    // time since data was last sent
	LastReceiveMillis uint32 `json:"last_receive_ms"` // time since data was last received
}
