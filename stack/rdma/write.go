package rdma

import (
	"errors"
	"os"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/chunk"
	"github.com/asyncmsgr/msgr/stack/rdma/internal/stream"
)

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.write(stack.Buffers{stack.Borrow(p)}, true)
	return int(n), err
}

func (s *socket) WriteBuffers(src stack.Buffers) (int64, error) { return s.write(src, true) }

func (s *socket) TryWriteBuffers(src stack.Buffers) (int64, error) { return s.write(src, false) }

func (s *socket) write(src stack.Buffers, mayWait bool) (int64, error) {
	s.mu.Lock()
	if s.writer.taken {
		if !mayWait {
			s.mu.Unlock()
			return 0, nil
		}
		s.writer.awaitTurn()
	}
	sent := len(src) == 1 && !s.writer.expired && s.stream.WriteRecord(src[0].Bytes())
	s.writer.taken = !sent
	due := s.stream.Effects()
	s.mu.Unlock()
	s.apply(due)
	if sent {
		return int64(src[0].Len()), nil
	}
	return s.writeInSteps(src, mayWait)
}

// writeInSteps is the slow path of write, which has already taken the writing side. If
// it may not wait, it polls once before it gives up, since the credit or slot that it
// lacks may be in the completion queue.
func (s *socket) writeInSteps(src stack.Buffers, mayWait bool) (int64, error) {
	cur, polled := stream.Cursor{Rest: src}, false
	for {
		s.mu.Lock()
		step, queue, err := s.sendLocked(&cur)
		switch {
		case step == stream.Wait && mayWait:
			s.member.Writer.Arm()
			s.stream.Block(&cur, queue)
		case step == stream.Done, step == stream.Wait && polled:
			step = stream.Done
			s.stream.EndWrite(&cur)
		}
		s.writer.setTaken(step != stream.Done)
		due := s.stream.Effects()
		s.mu.Unlock()
		s.apply(due)

		switch {
		case step == stream.Done:
			return cur.Taken, err
		case step == stream.Grow:
			s.memory.Send.Grow(1)
		case step == stream.Stage:
			cur.Stage(s.allocToStage)
		case mayWait:
			s.device.dispatcher.Await(&s.member, &s.member.Writer)
		default:
			s.device.dispatcher.PollIfVacant()
			polled = true
		}
	}
}

func (s *socket) sendLocked(cur *stream.Cursor) (stream.Step, stream.Queue, error) {
	err := s.stream.WriteError()
	if err == nil && s.writer.expired {
		err = os.ErrDeadlineExceeded
	}
	if err != nil {
		return stream.Done, stream.NoQueue, err
	}
	return s.stream.Write(cur)
}

// Alloc implements [stack.Socket]. A piece within the inline threshold would be
// copied into chunks anyway, so it gets no exported memory.
func (s *socket) Alloc(n int) (stack.Buffer, bool) {
	if n <= s.terms.InlineThreshold {
		return stack.Buffer{}, false
	}
	s.mu.Lock()
	err := s.stream.WriteError()
	s.mu.Unlock()
	if err != nil {
		return stack.Buffer{}, false
	}
	b, _, err := s.export(n)
	return b, err == nil
}

func (s *socket) allocToStage(n int) (stack.Buffer, bool) {
	counters := &s.device.worker.counters
	b, registered, err := s.export(n)
	counters.RegisteredOnSend.Add(uint64(registered))
	if err != nil && !errors.Is(err, chunk.ErrNoRoom) {
		counters.FailedStagings.Inc()
	}
	return b, err == nil
}

func (s *socket) export(n int) (b stack.Buffer, registered int, err error) {
	b, registered, err = s.arena.Alloc(n)
	if err != nil && !errors.Is(err, chunk.ErrNoRoom) {
		s.device.stack.warnLater("export", "rdma: cannot export memory; large pieces go in chunks", "peer", s.peer, "error", err)
	}
	return b, registered, err
}
