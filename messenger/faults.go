package messenger

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/link"
	"github.com/asyncmsgr/msgr/stack"
)

// Faults configures fault injection, for testing programs built on a Messenger. The zero
// value injects nothing.
type Faults struct {
	// SocketFailures, if not 0, breaks the socket on a random one in this many reads and writes.
	SocketFailures int

	// Corruption, if not 0, flips a bit in a random one in this many reads after the handshake.
	Corruption int

	// DelayProbability is the fraction of reads, from 0 to 1, that are delayed by a random
	// time of up to DelayMax.
	DelayProbability float64
	DelayMax         time.Duration
}

// SetFaults replaces Options.Faults, for open Conns as well as new ones. If a value is out
// of range, it returns an error and changes nothing.
func (m *Messenger) SetFaults(f Faults) error {
	if err := m.setFaults(f); err != nil {
		return fmt.Errorf("messenger: %w", err)
	}
	m.noteFaults()
	return nil
}

// injected describes the Faults, or is empty if there are none.
func (m *Messenger) injected() string {
	f := m.faults.Load()
	if f == nil {
		return ""
	}
	var parts []string
	if f.SocketFailures > 0 {
		parts = append(parts, fmt.Sprintf("a socket failure at one read or write in %d", f.SocketFailures))
	}
	if f.Corruption > 0 {
		parts = append(parts, fmt.Sprintf("a flipped bit at one read in %d", f.Corruption))
	}
	if f.DelayProbability > 0 {
		parts = append(parts, fmt.Sprintf("a delay of up to %v at %g%% of reads", f.DelayMax, 100*f.DelayProbability))
	}
	return strings.Join(parts, ", ")
}

func (m *Messenger) noteFaults() {
	what := "fault injection is off"
	if injected := m.injected(); injected != "" {
		what = "fault injection is on: " + injected
	}
	m.incidents.Add(kindOption, "", "", what)
	m.log.Warn(what)
}

func (m *Messenger) setFaults(f Faults) error {
	switch {
	case f.SocketFailures < 0 || f.Corruption < 0 || f.DelayMax < 0 || !(f.DelayProbability >= 0 && f.DelayProbability <= 1):
		return fmt.Errorf("faults %+v: none may be negative, and DelayProbability is at most 1", f)
	case f.SocketFailures == 0 && f.Corruption == 0 && f.DelayProbability == 0:
		m.faults.Store(nil)
	default:
		m.faults.Store(&f)
	}
	return nil
}

var errInjected = errors.New("injected socket failure")

// A faultySocket injects its messenger's Faults.
type faultySocket struct {
	stack.Socket
	m *Messenger
}

type faultyPlacer struct {
	faultySocket
	placer link.Placer
}

func (s *faultyPlacer) ReadInto(dst stack.Buffer) (int, error) {
	if s.breaks() {
		return 0, errInjected
	}
	return s.placer.ReadInto(dst)
}

func oneIn(n int) bool { return n > 0 && rand.IntN(n) == 0 }

func (s *faultySocket) breaks() bool {
	f := s.m.faults.Load()
	if f == nil || !oneIn(f.SocketFailures) {
		return false
	}
	s.Close()
	return true
}

func (s *faultySocket) Read(p []byte) (int, error) {
	if s.breaks() {
		return 0, errInjected
	}
	return s.Socket.Read(p)
}

func (s *faultySocket) Write(p []byte) (int, error) {
	if s.breaks() {
		return 0, errInjected
	}
	return s.Socket.Write(p)
}

func (s *faultySocket) WriteBuffers(src stack.Buffers) (int64, error) {
	if s.breaks() {
		return 0, errInjected
	}
	return s.Socket.WriteBuffers(src)
}

func (s *faultySocket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	if s.breaks() {
		return 0, errInjected
	}
	return s.Socket.TryWriteBuffers(src)
}

func (s *faultySocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if s.breaks() {
		return dst, errInjected
	}
	dst, err := s.Socket.ReadBuffers(dst, limit)
	if f := s.m.faults.Load(); f != nil && err == nil {
		s.disturb(f, &dst[len(dst)-1])
	}
	return dst, err
}

func (s *faultySocket) disturb(f *Faults, piece *stack.Buffer) {
	if f.DelayMax > 0 && rand.Float64() < f.DelayProbability {
		_ = clock.Sleep(s.m.ctx, rand.N(f.DelayMax), nil) // Close only cuts it short
	}
	if piece.Len() > 0 && oneIn(f.Corruption) {
		// A stack's memory is not ours to write.
		damaged := s.m.pools.memory.Retain(stack.Borrow(piece.Bytes()))
		damaged.Bytes()[rand.IntN(damaged.Len())] ^= 1 << rand.IntN(8)
		piece.Release()
		*piece = damaged
	}
}
