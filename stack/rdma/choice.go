package rdma

import (
	"log/slog"

	"github.com/asyncmsgr/msgr/stack"
)

// maxAnnounced bounds Stack.announced, which is cleared when it fills up.
const maxAnnounced = 4096

// noteChoice counts a new connection under its provider, and logs the choice: once for
// each peer with Fallback, and otherwise once for each device, port and GID.
func (st *Stack) noteChoice(s stack.Socket) {
	status, level := s.Status(), slog.LevelInfo
	switch status.Provider {
	case "tcp":
		st.counters.TCPConnections.Inc()
		level = slog.LevelWarn
	case ProviderShm:
		st.counters.ShmConnections.Inc()
		if !st.options.Fallback {
			level = slog.LevelDebug
		}
	default:
		st.counters.DeviceConnections.Inc()
	}
	key := status.Provider + " " + addrOf(s.RemoteAddr()).String()
	if q, ok := s.(*socket); ok && !st.options.Fallback {
		key = q.path.Reason
	}
	st.mu.Lock()
	_, logged := st.announced[key]
	if !logged && len(st.announced) == maxAnnounced {
		clear(st.announced)
	}
	st.announced[key] = struct{}{}
	st.mu.Unlock()
	if !logged {
		st.log.Log(st.closing, level, "rdma: provider chosen",
			"provider", status.Provider, "peer", s.RemoteAddr().String(), "reason", status.Reason)
	}
}
