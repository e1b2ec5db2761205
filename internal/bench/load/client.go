package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

const (
	watchInterval = 100 * time.Millisecond

	// A run that is cut short waits for what is in flight until nothing has
	// arrived for quietGrace, and then grace for the server's tally.
	quietGrace = 3 * time.Second
	grace      = time.Second
)

// A Client makes one run. Give its Handle, OnEvent and Policy to a Messenger, and call Run.
type Client struct {
	// Progress, if set, is told several times a second how much of the run is done, from 0 to 1.
	Progress func(done float64)

	workload  Workload
	sendBytes int
	pattern   pattern
	epoch     time.Time
	conns     []*messenger.Conn // those of flows, then the idle ones
	flows     []*flow
	table     connTable[flow]
	sockets   socketNames

	running context.Context // ends with the first failure as its cause
	fail    context.CancelCauseFunc
}

// NewClient returns a Client for a Messenger whose Policy.SendBytes is sendBytes.
func NewClient(w Workload, sendBytes int) (*Client, error) {
	if err := w.Check(); err != nil {
		return nil, err
	}
	if w.Mode == Stream {
		w.ReplySize = 0
	}
	if w.Count > 0 {
		w.Warmup, w.Duration = 0, 0
	}
	c := &Client{workload: w, sendBytes: sendBytes, pattern: newPattern(), epoch: time.Now()}
	c.running, c.fail = context.WithCancelCause(context.Background())
	return c, nil
}

func (c *Client) now() time.Duration { return time.Since(c.epoch) }

// Handle is a messenger.Handler.
func (c *Client) Handle(ctx context.Context, conn *messenger.Conn, m *messenger.Message) {
	if f := c.table.find(conn); f != nil {
		f.handle(ctx, m)
	}
}

// Policy is for messenger.Options.
func (c *Client) Policy(messenger.Peer) messenger.Policy { return policy(c.workload.Lossless) }

// OnEvent is for messenger.Options.
func (c *Client) OnEvent(_ context.Context, conn *messenger.Conn, e messenger.Event) {
	f := c.table.find(conn)
	if e == messenger.Reconnected && f != nil {
		f.source.reconnected()
	}
	if e == messenger.Ended {
		c.fail(conn.Err())
		if f != nil && f.inline != nil {
			f.inline.release()
		}
	}
}

// Run applies the workload to the server at addr. An error means that the run
// could not start. One that starts and fails has a Result, whose Err says why.
func (c *Client) Run(ctx context.Context, m *messenger.Messenger, addr string) (Result, error) {
	var drivers sync.WaitGroup
	defer c.close(&drivers)
	if err := c.connect(ctx, m, addr); err != nil {
		return Result{}, err
	}
	w := c.workload
	latencies := NewLatencies()

	if w.Warmup > 0 {
		c.runPhase(ctx, m, &drivers, c.newPhase(w.Warmup, nil))
	}
	before := c.read(ctx)
	measured := c.newPhase(w.Duration, latencies)
	end := c.runPhase(ctx, m, &drivers, measured)
	after := c.read(ctx)
	c.collectTallies(ctx)
	return c.result(before, after, end-measured.start, latencies), nil
}

func (c *Client) close(drivers *sync.WaitGroup) {
	c.fail(errors.New("the run is over"))
	for _, conn := range c.conns {
		if conn != nil {
			conn.Close()
		}
	}
	drivers.Wait()
	for _, f := range c.flows {
		if f != nil {
			f.source.release()
		}
	}
}

// A phase sends until a time or a count, and ends when all of that has arrived.
// So every message belongs to one phase, and none is left uncounted.
type phase struct {
	start, until time.Duration
	count        int64
	latencies    *Latencies // nil in the warm-up
}

func (c *Client) newPhase(d time.Duration, latencies *Latencies) phase {
	p := phase{start: c.now(), until: math.MaxInt64, count: c.workload.Count, latencies: latencies}
	if p.count == 0 {
		p.until, p.count = p.start+d, math.MaxInt64
	}
	return p
}

// runPhase returns the time at which p ended or failed.
func (c *Client) runPhase(ctx context.Context, m *messenger.Messenger, drivers *sync.WaitGroup, p phase) time.Duration {
	if c.running.Err() != nil {
		return p.start
	}
	conns := int64(len(c.flows))
	for i, f := range c.flows {
		quota := p.count / conns
		if int64(i) < p.count%conns {
			quota++
		}
		f.startPhase(quota, p.until, p.latencies)
	}
	ended := make(chan time.Duration, 1)
	drivers.Go(func() {
		c.drive(p)
		ended <- c.now()
	})
	end := c.watch(ctx, m, p, ended)
	for _, f := range c.flows {
		f.startPhase(0, 0, nil)
	}
	return end
}

// drive sends one phase's requests, and waits for them to arrive.
func (c *Client) drive(p phase) {
	w, ctx := c.workload, c.running
	var wg sync.WaitGroup
	switch {
	case w.Rate > 0 && w.Mode == Call:
		c.paceCalls(ctx, p)
	case w.Rate > 0:
		c.paceSends(ctx, p)
	default:
		for _, f := range c.flows {
			switch w.Mode {
			case Async:
				wg.Go(func() { f.keepWindow(ctx) })
			case Stream:
				wg.Go(func() { f.stream(ctx) })
			case Call:
				for lane := range w.Depth {
					wg.Go(func() { f.callLoop(lane, nil) })
				}
			}
		}
	}
	wg.Wait()
	for _, f := range c.flows {
		wg.Go(func() { f.drain(ctx) })
	}
	wg.Wait()
}

// watch waits for a phase to end, and fails the run if traffic stops.
func (c *Client) watch(ctx context.Context, m *messenger.Messenger, p phase, ended <-chan time.Duration) time.Duration {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var lastArrived int64
	// Quiet time is counted in ticks, so that our own SIGSTOP is not blamed on the server.
	for quiet := time.Duration(0); ; {
		select {
		case end := <-ended:
			return end
		case <-c.running.Done():
			return c.now()
		case <-ctx.Done():
			return c.interrupt(context.Cause(ctx), ended)
		case <-ticker.C:
		}
		sent, arrived := c.progress()
		c.showProgress(p, arrived)
		waitsForItsTime := c.workload.Rate > 0 && arrived >= sent
		if quiet += watchInterval; arrived != lastArrived || waitsForItsTime {
			quiet, lastArrived = 0, arrived
		}
		if quiet >= c.workload.Timeout {
			c.fail(c.stallError(m, sent-arrived))
		}
	}
}

// interrupt lets what is in flight arrive, so that it does not count as lost.
func (c *Client) interrupt(cause error, ended <-chan time.Duration) time.Duration {
	defer c.fail(cause)
	for _, f := range c.flows {
		f.stopSending()
	}
	for {
		_, before := c.progress()
		select {
		case end := <-ended:
			return end
		case <-time.After(quietGrace):
		}
		if _, arrived := c.progress(); arrived == before {
			return c.now()
		}
	}
}

func (c *Client) stallError(m *messenger.Messenger, missing int64) error {
	why := "the server is frozen or slow, or they were lost"
	if findings := m.Diagnose(); len(findings) > 0 {
		why = fmt.Sprintf("%s: %s", findings[0].Cause, findings[0].Detail)
	}
	return fmt.Errorf("nothing arrived for %v (--timeout), with %d messages unanswered: %s", c.workload.Timeout, missing, why)
}

func (c *Client) progress() (sent, arrived int64) {
	for _, f := range c.flows {
		s, a := f.progress()
		sent, arrived = sent+s, arrived+a
	}
	return sent, arrived
}

func (c *Client) showProgress(p phase, arrived int64) {
	switch w := c.workload; {
	case c.Progress == nil || p.latencies == nil:
	case w.Count > 0:
		c.Progress(min(1, float64(arrived)/float64(w.Count)))
	default:
		c.Progress(min(1, float64(c.now()-p.start)/float64(w.Duration)))
	}
}
