package messenger

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/health"
	"github.com/asyncmsgr/msgr/stack"
)

// withProcessFindings adds the findings that belong to no Conn.
func (m *Messenger) withProcessFindings(findings []stack.Finding, now time.Duration) []stack.Finding {
	seconds := func(since time.Duration) float64 { return (now - since).Round(time.Millisecond).Seconds() }
	if l := m.connector.Listening(); l.Oldest != nil && now-l.OldestSince >= health.StallAge {
		findings = append(findings, stack.Finding{
			Cause: stack.HandshakesPending, Peer: l.Oldest.String(), AgeSeconds: seconds(l.OldestSince),
			Detail: fmt.Sprintf("Unfinished handshakes: %d, of at most %d. This peer's is the oldest. Each is closed after %v.",
				l.Handshakes, m.options.MaxHandshakes, m.options.HandshakeTimeout),
			Advice: "Look for a scanner, a health check that holds its connection, or a frozen client. Real peers still get in.",
		})
	}
	if since := time.Duration(m.descriptors.since.Load()); clock.Age(now, since) >= health.StallAge {
		var limit syscall.Rlimit
		_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for a wrong argument
		findings = append(findings, stack.Finding{
			Cause: stack.DescriptorsExhausted, AgeSeconds: seconds(since),
			Detail: fmt.Sprintf("The process can open no more files or sockets, so it can neither accept nor dial. Its limit is %d descriptors.", limit.Cur),
			Advice: "Raise ulimit -n (LimitNOFILE under systemd), or find what leaks them in /proc/PID/fd.",
		})
	}
	findings = m.dials.appendFindings(findings, now)
	if below, ok := m.options.Stack.(stack.Diagnoser); ok {
		findings = append(findings, below.Diagnose()...)
	}
	return findings
}

// A descriptorWatch detects that the process is out of file descriptors by trying to open
// one. That works whichever stack, or other code, used them up.
type descriptorWatch struct {
	since  atomic.Int64  // when they ran out, or 0
	lastly time.Duration // when an attempt last failed; used only by the patrol
}

func (w *descriptorWatch) look(now time.Duration) {
	fd, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE):
		w.lastly = now
		w.since.CompareAndSwap(0, int64(now))
	case now-w.lastly >= health.StallAge: // at the limit, one comes free now and then
		w.since.Store(0)
	}
	if err == nil {
		_ = syscall.Close(fd) // nothing was written
	}
}

// An address is failing from its second failed Dial in a row, until one succeeds
// or none has been tried for dialsForgotten.
const (
	dialsForgotten   = 15 * time.Second
	mostFailingDials = 256
)

// failedDials are the addresses whose last Dial failed.
type failedDials struct {
	mu     sync.Mutex // no other lock is taken under it
	byAddr map[string]failedDial
}

type failedDial struct {
	first, last time.Duration
	count       int
	err         error
}

// note records the outcome of a Dial, and reports whether it is the first failure of a series.
func (d *failedDials) note(addr string, err error, began, now time.Duration) (first bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, known := d.byAddr[addr]
	if !known {
		f.first = began
	}
	if d.byAddr == nil {
		d.byAddr = make(map[string]failedDial)
	}
	if err == nil {
		delete(d.byAddr, addr)
	} else if known || len(d.byAddr) < mostFailingDials {
		d.byAddr[addr] = failedDial{f.first, now, f.count + 1, err}
	}
	return err != nil && !known
}

func (d *failedDials) appendFindings(findings []stack.Finding, now time.Duration) []stack.Finding {
	d.mu.Lock()
	defer d.mu.Unlock()
	for addr, f := range d.byAddr {
		if now-f.last > dialsForgotten {
			delete(d.byAddr, addr)
		} else if f.count > 1 && f.last-f.first >= health.StallAge {
			findings = append(findings, stack.Finding{
				Cause: stack.DialFailing, Peer: addr, AgeSeconds: (now - f.first).Round(time.Millisecond).Seconds(),
				Detail: fmt.Sprintf("%s in a row have failed. The last: %v.", english.Plural(f.count, "dial", ""), f.err),
				Advice: fmt.Sprintf("`msgrctl ping %s` tries each step of the connection.", addr),
			})
		}
	}
	return findings
}
