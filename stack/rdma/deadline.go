package rdma

import (
	"errors"
	"net"
	"time"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/poll"
)

func (s *socket) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	return s.setDeadline(&s.reader, &s.member.Reader, t)
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.setDeadline(&s.writer, &s.member.Writer, t)
}

func (s *socket) setDeadline(h *side, w *poll.Waiter, t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream.Closed() {
		return net.ErrClosed
	}
	h.clearDeadline()
	if t.IsZero() {
		return nil
	}
	left := time.Until(t)
	if left <= 0 {
		h.expired = true
		w.Notify()
		return nil
	}
	var timer *time.Timer
	timer = time.AfterFunc(left, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if h.deadline == timer {
			h.expired = true
			w.Notify()
		}
	})
	h.deadline = timer
	return nil
}

func (h *side) clearDeadline() {
	if h.deadline != nil {
		h.deadline.Stop()
	}
	h.expired, h.deadline = false, nil
}
