package messenger

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

// A phase is a stage in the life of a Messenger. It only advances.
type phase int

const (
	serving    phase = iota
	draining         // peers send no new requests, and we finish those that they sent
	delivering       // we send none either, and wait for ours to be confirmed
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

// Close closes every listener and Conn. Queued messages get a fraction of a second to
// leave, and are then dropped; use [Messenger.Shutdown] to lose none.
//
// Close waits for the Messenger's own goroutines but not for callbacks, so a Handler may
// call it, and one may still be running when it returns. It may be called more than once,
// and always returns nil.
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

// Shutdown closes the Messenger gracefully, in three steps:
//
//   - It refuses new peers and tells connected ones to stop sending requests. Their
//     Send and Call then fail with [ErrDraining].
//   - It waits until everything that they sent is handled, and their calls are
//     answered. Meanwhile this Messenger can still send, call and dial.
//   - It waits until its own calls have returned, and the peers have received
//     everything that it sent.
//
// When that is done, or ctx ends, it calls Close. It returns nil if nothing was lost, and
// otherwise a [*ShutdownError].
//
// Shutdown waits for a retained message that has a TID until it is replied to or released.
// It waits for other retained messages as long as their Conn makes progress, and gives up
// after 5 s without any.
//
// A Handler that calls Shutdown must derive ctx from its own context, using
// [context.WithoutCancel]. Otherwise Shutdown waits for that Handler to return.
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

// A ShutdownError reports the work that [Messenger.Shutdown] could not finish.
type ShutdownError struct {
	Conns []Leftover // one for each Conn that lost, or may have lost, something
	Cause error      // the context's error, or nil if Shutdown ended before the context did
}

// Leftover is the unfinished work of one Conn at the end of Shutdown. If both counts are
// 0, the peer had not confirmed that it was done sending, or a call to it was still open.
type Leftover struct {
	Peer Peer

	// Undelivered is the number of messages, the last ones sent, that the peer did not
	// confirm. They may or may not have arrived.
	Undelivered int

	// Unhandled is the number of received messages that were not fully handled, or not answered.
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

// Unwrap returns Cause.
func (e *ShutdownError) Unwrap() error { return e.Cause }
