package messenger

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

// A phase is a stage in the life of a Messenger. It only rises.
type phase int

const (
	serving    phase = iota
	draining         // peers send nothing new, and what they sent is worked off
	delivering       // nor do we, and what we sent is confirmed
	closing
)

func (m *Messenger) present() phase {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase
}

func (m *Messenger) enter(p phase) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.phase = max(m.phase, p)
}

// Close ends every listener and Conn, and drops what is queued unless it can
// leave at once. It waits for the Messenger's own goroutines, but not for
// the application's callbacks, so those may call it.
func (m *Messenger) Close() error {
	m.closeOnce.Do(func() {
		m.enter(closing)
		m.connector.CloseListeners()
		for _, c := range m.allConns() {
			c.close(errMessengerClosed, closeLinger)
		}
		m.stop(errMessengerClosed)
		m.tasks.Wait()
		if m.ownsStack {
			m.options.Stack.Close()
		}
		m.published.Remove()
		m.logQueue.Flush(closeLinger)
	})
	return nil
}

// Shutdown closes the Messenger without losing a message. It refuses new peers,
// and tells the others to send no new requests: there, Send and Call fail with
// [ErrDraining]. It waits until all that they sent is handled and all their
// Calls are answered; meanwhile this Messenger can still send, call and dial.
// Then it waits until its own Calls have returned, and the peers have all that
// it sent. When that is done, or ctx ends, it calls Close. If anything was left
// over, the error is a [*ShutdownError].
//
// A retained message with a TID is waited for until its Reply or Release. One
// without is waited for until 5 s pass in which none of its Conn's is released.
//
// A Handler that calls Shutdown must pass its own context's values, or it
// waits for itself: use [context.WithoutCancel].
func (m *Messenger) Shutdown(ctx context.Context) error {
	s := &shutdown{caller: handlerOf(ctx), began: m.clock.Now(), endedBefore: make(map[*Conn]bool)}
	s.meet(m.allConns())
	for _, c := range s.conns {
		s.endedBefore[c] = c.gone()
	}
	report := &ShutdownError{}
	for s.phase = draining; s.phase <= closing && report.Cause == nil; s.phase++ {
		m.enter(s.phase)
		s.phaseBegan = m.clock.Now()
		for pause := 100 * time.Microsecond; !s.step(m.allConns()) && report.Cause == nil; pause = min(2*pause, 20*time.Millisecond) {
			if clock.Sleep(ctx, pause, nil) != nil {
				report.Cause = clock.ContextError(ctx)
			}
		}
	}
	m.enter(closing)
	s.meet(m.allConns())
	for _, c := range s.conns {
		if left, lost := c.leftover(c == s.caller, s.endedBefore[c]); lost {
			report.Conns = append(report.Conns, left)
		}
	}
	m.Close()
	if len(report.Conns) == 0 {
		return nil
	}
	return report
}

// A shutdown is one call of Shutdown.
type shutdown struct {
	phase             phase
	caller            *Conn // whose Handler called it, if any
	began, phaseBegan time.Duration
	dropsRequests     bool
	conns             []*Conn // all that it has met
	endedBefore       map[*Conn]bool
}

func (s *shutdown) meet(conns []*Conn) {
	for _, c := range conns {
		if _, met := s.endedBefore[c]; !met {
			s.conns, s.endedBefore[c] = append(s.conns, c), false
		}
	}
}

// step reports whether all of conns are through the present phase.
func (s *shutdown) step(conns []*Conn) (done bool) {
	s.meet(conns)
	done = true
	for _, c := range conns {
		done = c.drainStep(s) && done
	}
	return done
}

// A ShutdownError says what Shutdown could not finish.
type ShutdownError struct {
	Conns []Leftover
	Cause error // why the context ended; nil if the Conns ended first
}

// Leftover is what one Conn still had at the end of Shutdown. If both counts are
// 0, the peer had not said that it had sent everything, or a Call to it was open.
type Leftover struct {
	Peer Peer

	// Undelivered counts the last messages sent, which the peer has not
	// confirmed. They may or may not have arrived.
	Undelivered int

	// Unhandled counts the messages received that were not handled to the end, or not answered.
	Unhandled int
}

func (e *ShutdownError) Error() string {
	const mostNamed = 8
	var parts []string
	for _, c := range e.Conns[:min(len(e.Conns), mostNamed)] {
		what := "it had not finished sending, or answering"
		if c.Undelivered+c.Unhandled > 0 {
			what = fmt.Sprintf("%d undelivered, %d unhandled", c.Undelivered, c.Unhandled)
		}
		parts = append(parts, fmt.Sprintf("%s at %s: %s", c.Peer, c.Peer.Addr, what))
	}
	if more := len(e.Conns) - mostNamed; more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more peers", more))
	}
	if e.Cause != nil {
		parts = append(parts, e.Cause.Error())
	}
	return "messenger: shutdown left messages over: " + strings.Join(parts, "; ")
}

func (e *ShutdownError) Unwrap() error { return e.Cause }
