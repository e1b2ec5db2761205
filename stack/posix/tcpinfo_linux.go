package posix

import (
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack"
)

// tcpInfo returns nil if the kernel will not say.
func tcpInfo(fd int) *stack.TCPInfo {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return nil
	}
	unread, err := unix.IoctlGetUint32(fd, unix.SIOCINQ)
	if err != nil {
		return nil
	}
	return &stack.TCPInfo{
		State:                 stateName(info.State),
		RTTMicros:             info.Rtt,
		RTTVarianceMicros:     info.Rttvar,
		RTOMicros:             info.Rto,
		SegmentSize:           info.Snd_mss,
		CongestionWindow:      info.Snd_cwnd,
		PeerWindow:            info.Snd_wnd,
		UnackedSegments:       info.Unacked,
		UnsentBytes:           info.Notsent_bytes,
		UnreadBytes:           unread,
		Timeouts:              uint32(info.Retransmits),
		RetransmittedSegments: info.Total_retrans,
		NeedlessSegments:      info.Dsack_dups,
		SentSegments:          info.Data_segs_out,
		BytesAcked:            info.Bytes_acked,
		BytesReceived:         info.Bytes_received,
		LastSendMillis:        info.Last_data_sent,
		LastReceiveMillis:     info.Last_data_recv,
	}
}

func stateName(state uint8) string {
	names := [...]string{
		unix.BPF_TCP_ESTABLISHED: "established",
		unix.BPF_TCP_SYN_SENT:    "syn_sent",
		unix.BPF_TCP_SYN_RECV:    "syn_recv",
		unix.BPF_TCP_FIN_WAIT1:   "fin_wait1",
		unix.BPF_TCP_FIN_WAIT2:   "fin_wait2",
		unix.BPF_TCP_TIME_WAIT:   "time_wait",
		unix.BPF_TCP_CLOSE:       "close",
		unix.BPF_TCP_CLOSE_WAIT:  "close_wait",
		unix.BPF_TCP_LAST_ACK:    "last_ack",
		unix.BPF_TCP_LISTEN:      "listen",
		unix.BPF_TCP_CLOSING:     "closing",
	}
	if state == 0 || int(state) >= len(names) {
		return "unknown"
	}
	return names[state]
}
