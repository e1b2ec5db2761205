package rdma

import (
	"errors"
	"os"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	r := stream.Reading{Limit: len(p), Into: p}
	err := s.read(&r)
	return r.N, err
}

// ReadInto is like Read, but fetches large offers directly into dst if the provider
// can write there. To ensure that nothing writes to dst after it returns, it waits for
// such a READ even past a deadline or Close.
func (s *socket) ReadInto(dst stack.Buffer) (int, error) {
	if dst.Len() == 0 {
		return 0, nil
	}
	r := stream.Reading{Limit: dst.Len(), Into: dst.Bytes()}
	if r.Region, r.Off = s.arena.Find(dst); r.Region == nil && s.device.limits.ReadsAnywhere {
		r.Region = &verbs.Region{Mem: dst.Bytes()}
	}
	err := s.read(&r)
	return r.N, err
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("rdma: ReadBuffers needs a limit of at least 1")
	}
	r := stream.Reading{Limit: limit, Pieces: dst}
	err := s.read(&r)
	return r.Pieces, err
}

// placingGrace is how long a reader waits, after its deadline or Close, for a READ
// into its own memory. The socket is then failed, since only destroying the queue pair
// can cancel a READ.
const placingGrace = time.Second

var errPlacingStuck = errors.New("rdma: a READ into the application's memory did not complete, and the application wants that back")

func (s *socket) read(r *stream.Reading) error {
	var overdue *time.Timer
	for first := true; ; first = false {
		s.mu.Lock()
		if first && s.reader.taken {
			s.reader.awaitTurn()
		}
		step, err := stream.Done, os.ErrDeadlineExceeded
		if !s.reader.expired || s.stream.Placing() {
			step, err = s.stream.Read(r)
		}
		if step == stream.Wait {
			s.member.Reader.Arm()
			if overdue == nil && s.stream.Placing() && (s.reader.expired || s.stream.Closed()) {
				overdue = time.AfterFunc(placingGrace, func() { s.fail(errPlacingStuck) })
			}
		}
		s.reader.setTaken(step != stream.Done)
		due := s.stream.Effects()
		s.mu.Unlock()
		s.apply(due)

		switch step {
		case stream.Wait:
			s.device.dispatcher.Await(&s.member, &s.member.Reader)
		case stream.Grow:
			r.Lacking.Grow(1)
		default:
			if overdue != nil {
				overdue.Stop()
			}
			return err
		}
	}
}
