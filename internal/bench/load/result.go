package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

// A Result is what one run measured. Its JSON keys are fixed: scripts read them.
type Result struct {
	Stack    string `json:"stack"`
	Provider string `json:"provider"`
	Reason   string `json:"reason"`   // why this provider, where there was a choice
	Security string `json:"security"` // "crc", "secure", "tls" or "tls+secure"
	Shape

	Seconds     float64 `json:"seconds"`
	Ops         int64   `json:"ops"`
	OpsPerSec   float64 `json:"ops_per_sec"`
	BytesPerSec float64 `json:"bytes_per_sec"` // of request payload
	P50         float64 `json:"p50_us"`
	P99         float64 `json:"p99_us"`
	P999        float64 `json:"p999_us"`
	CPUPerOp    float64 `json:"cpu_us_per_op"` // of both processes; 0 if the server never told

	// These cover the warm-up too.
	Errors     int64  `json:"errors"` // reordered messages, and 1 for a Failure
	Lost       int64  `json:"lost"`
	Duplicated int64  `json:"duplicated"`
	Corrupt    int64  `json:"corrupt"`
	Reordered  int64  `json:"reordered"`
	Reconnects int64  `json:"reconnects"`
	Failure    string `json:"failure"` // why the run ended early
}

// Err returns what went wrong, or nil if every message arrived once, whole and in order.
func (r Result) Err() error {
	var problems []string
	if r.Failure != "" {
		problems = append(problems, r.Failure)
	}
	if r.Lost != 0 || r.Duplicated != 0 || r.Corrupt != 0 || r.Reordered != 0 {
		problems = append(problems, fmt.Sprintf("%d lost, %d duplicated, %d corrupt, %d out of order",
			r.Lost, r.Duplicated, r.Corrupt, r.Reordered))
	}
	if len(problems) == 0 {
		return nil
	}
	return errors.New(strings.Join(problems, "; "))
}

// A reading is the totals between two phases.
type reading struct {
	arrived  int64
	cpu      time.Duration // of both processes
	cpuKnown bool
}

func (c *Client) read(ctx context.Context) reading {
	ctx, cancel := c.controlContext(ctx)
	defer cancel()
	serverCPU, err := c.flows[0].askServer(ctx)
	c.failControl(err)
	_, arrived := c.progress()
	return reading{arrived: arrived, cpu: ProcessCPU() + serverCPU, cpuKnown: err == nil}
}

// collectTallies follows a read, which has fetched the first flow's.
func (c *Client) collectTallies(ctx context.Context) {
	ctx, cancel := c.controlContext(ctx)
	defer cancel()
	others := c.flows[1:]
	c.failControl(inParallel(ctx, len(others), func(ctx context.Context, i int) error {
		_, err := others[i].askServer(ctx)
		return err
	}))
}

func (c *Client) controlContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.running.Err() != nil {
		return context.WithTimeout(context.WithoutCancel(ctx), grace)
	}
	return context.WithTimeout(ctx, c.workload.Timeout)
}

func (c *Client) failControl(err error) {
	if err != nil {
		c.fail(fmt.Errorf("ask the server what arrived: %w", err))
	}
}

func (c *Client) result(before, after reading, elapsed time.Duration, latencies *Latencies) Result {
	r := Result{
		Shape:   c.workload.Shape,
		Seconds: elapsed.Seconds(),
		Ops:     after.arrived - before.arrived,
		P50:     latencies.Micros(50),
		P99:     latencies.Micros(99),
		P999:    latencies.Micros(99.9),
	}
	r.Lossless = c.conns[0].Lossless()
	if r.Ops > 0 && elapsed > 0 {
		rate := float64(r.Ops) / r.Seconds
		r.OpsPerSec, r.BytesPerSec = thousandths(rate), thousandths(rate*float64(r.Size))
		if before.cpuKnown && after.cpuKnown {
			r.CPUPerOp = thousandths(float64(after.cpu-before.cpu) / 1e3 / float64(r.Ops))
		}
	}
	for _, f := range c.flows {
		f.addFaults(&r)
		r.Reconnects += int64(c.sockets.note(f.conn).Reconnects)
	}
	c.sockets.describe(&r)
	r.Errors = r.Reordered
	if cause := context.Cause(c.running); cause != nil {
		r.Failure = cause.Error()
		r.Errors++
	}
	return r
}

func thousandths(x float64) float64 { return math.Round(x*1e3) / 1e3 }

func (f *flow) addFaults(r *Result) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.Lost += max(0, f.sent-f.arrivedLocked())
	// Without Verify a duplicate shows only as one too many.
	r.Duplicated += max(0, f.server.Arrived-f.sent, f.replies.Arrived-f.sent)
	for _, t := range []tally{f.server, f.replies.tally} {
		r.Duplicated += t.Duplicated
		r.Reordered += t.Reordered
		r.Corrupt += t.Corrupt
	}
}

// socketNames gathers what the sockets really ran on, which under fallback may differ among them.
type socketNames struct {
	mu                                   sync.Mutex
	stacks, providers, reasons, security []string
}

func (s *socketNames) note(c *messenger.Conn) messenger.ConnDump {
	const mostNames = 4 // a reason may name its connection's address
	dump := c.Dump()
	s.mu.Lock()
	defer s.mu.Unlock()
	add := func(names *[]string, name string) {
		if name != "" && len(*names) < mostNames && !slices.Contains(*names, name) {
			*names = append(*names, name)
		}
	}
	add(&s.stacks, dump.Socket.Stack)
	add(&s.providers, dump.Socket.Provider)
	add(&s.reasons, dump.Socket.Reason)
	if dump.Socket.Identity != "" {
		add(&s.security, "tls")
	}
	if dump.Socket.Identity == "" || dump.Mode == messenger.ModeSecure {
		add(&s.security, string(dump.Mode))
	}
	return dump
}

func (s *socketNames) describe(r *Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.Stack, r.Provider = strings.Join(s.stacks, "+"), strings.Join(s.providers, "+")
	r.Reason, r.Security = strings.Join(s.reasons, "; "), strings.Join(s.security, "+")
}
