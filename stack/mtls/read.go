package mtls

import (
	"errors"
	"fmt"
	"io"

	"github.com/asyncmsgr/msgr/stack"
)

func (s *socket) Read(p []byte) (n int, err error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	for n == 0 && len(p) > 0 {
		if err := s.awaitInput(); err != nil {
			return 0, err
		}
		n = s.decrypt(p)
	}
	return n, nil
}

func (s *socket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("mtls: ReadBuffers needs a limit of at least 1")
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	for {
		if err := s.awaitInput(); err != nil {
			return dst, err
		}
		b := s.wire.memory.Alloc(min(limit, largestRead)) // only now, so that an idle socket holds none
		n := s.decrypt(b.Bytes())
		if n > b.Len()/5 {
			return append(dst, b.Slice(0, n)), nil
		} else if n > 0 {
			// A few kept bytes must not pin a large buffer.
			dst = append(dst, s.wire.memory.Retain(stack.Borrow(b.Bytes()[:n])))
		}
		if b.Release(); n > 0 {
			return dst, nil
		}
	}
}

// awaitInput returns nil when there may be something to decrypt.
func (s *socket) awaitInput() error {
	err := s.readErr
	if err == nil && s.drained && !s.closed.Load() {
		err = s.wire.fill()
	}
	if s.closed.Load() {
		return errClosed
	}
	return err
}

// decrypt fills p from the records that are here.
func (s *socket) decrypt(p []byte) (n int) {
	var err error
	for n < len(p) && err == nil {
		var more int
		more, err = s.tls.Read(p[n:])
		n += more
	}
	switch s.drained = errors.Is(err, errEmpty); {
	case err == nil || s.drained:
	case errors.Is(err, io.EOF):
		s.readErr = io.EOF
	case !s.heard && n == 0 && isAlert(err): // a listener's refusal comes in place of its first bytes
		s.readErr = fmt.Errorf("mtls: %w", explain(err, s.config))
	default:
		s.readErr = fmt.Errorf("mtls: %w", err)
	}
	s.heard = s.heard || n > 0
	return n
}
