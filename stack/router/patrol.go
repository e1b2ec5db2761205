package router

import (
	"time"

	"github.com/asyncmsgr/msgr/internal/stalllog"
	"github.com/asyncmsgr/msgr/stack"
)

func (s *Server) patrol() {
	ticker := time.NewTicker(stallAge)
	defer ticker.Stop()
	for logged := new(stalllog.Log); ; {
		select {
		case <-ticker.C:
			s.endStreams(s.isAbandoned)
			logged.Update(s.options.Logger, s.Diagnose())
		case <-s.life.Done():
			return
		}
	}
}

func (s *Server) endStreams(due func(*stream) bool) {
	for _, src := range s.census() {
		for _, st := range src.open {
			if due(st) {
				st.end()
			}
		}
	}
}

// isAbandoned reports whether a flow of st is blocked and its sender has gone. The
// flow cannot discover that itself, since it reads nothing until its write finishes.
func (s *Server) isAbandoned(st *stream) bool {
	clock := s.clock(time.Now())
	for _, f := range [...]*flow{&st.forward, &st.back} {
		stuck := max(f.holdingSince.age(clock), f.reserveSince.age(clock), f.waitingSince.age(clock))
		if stuck < jamTime {
			continue
		}
		// A source that resets the connection has given up on its bytes. Any other
		// sender's get drainTime.
		if gone, broken := senderState(f.from.Status()); broken && f == &st.forward || gone && stuck >= drainTime {
			return true
		}
	}
	return false
}

func senderState(status stack.Status) (gone, broken bool) {
	switch {
	case status.TCP != nil:
		return status.TCP.State != "established", status.TCP.State == "close"
	case status.RDMA != nil:
		return status.RDMA.State != "open", status.RDMA.Fault != ""
	}
	return false, false
}
