package rdma

import (
	"errors"
	"os"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	r := stream.Reading{Limit: len(p), Into: p}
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

func (s *socket) read(r *stream.Reading) error {
	for first := true; ; first = false {
		s.mu.Lock()
		for first && s.reader.taken {
			s.reader.free.Wait()
		}
		step, err := stream.Done, os.ErrDeadlineExceeded
		if !s.reader.expired {
			step, err = s.stream.Read(r)
		}
		if step == stream.Wait {
			s.member.Reader.Arm()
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
			return err
		}
	}
}
