package messenger

import (
	"fmt"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/stack"
)

// Diagnose says why traffic has stopped, worst first, with the findings of the
// stack if that is a [stack.Diagnoser]. There are none when all is well, under
// full load too. It answers while traffic is stuck.
func (m *Messenger) Diagnose() []stack.Finding {
	findings, now := []stack.Finding{}, m.clock.Now()
	var report health.Report
	for _, c := range m.allConns() {
		c.report(&report, now)
		findings = report.Findings(findings, (*endpoint)(c))
	}
	return m.withOwnFindings(findings, now)
}

func (c *Conn) report(r *health.Report, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observeLocked(&r.Snapshot, now)
	r.Monitor = c.health
}

// withOwnFindings adds those of the listeners and the stack to those of the Conns, and sorts them.
func (m *Messenger) withOwnFindings(findings []stack.Finding, now time.Duration) []stack.Finding {
	if l := m.connector.Listening(); l.Oldest != nil && now-l.OldestSince >= health.StallAge {
		findings = append(findings, stack.Finding{
			Cause: stack.HandshakesPending, Peer: l.Oldest.String(), AgeSeconds: (now - l.OldestSince).Round(time.Millisecond).Seconds(),
			Detail: fmt.Sprintf("Unfinished handshakes: %d, of at most %d. This peer's is the oldest. Each is closed after %v.",
				l.Handshakes, m.options.MaxHandshakes, m.options.HandshakeTimeout),
			Advice: "Look for a scanner, a health check that holds its connection, or a frozen client. Real peers still get in.",
		})
	}
	if below, ok := m.options.Stack.(stack.Diagnoser); ok {
		findings = append(findings, below.Diagnose()...)
	}
	health.Sort(findings)
	return findings
}
