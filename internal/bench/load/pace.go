package load

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// pace is the open loop. It gives the flows their requests in turn, each with
// the time at which it was due, however late it leaves.
func (c *Client) pace(ctx context.Context, p phase, issue func(flow int, due time.Duration) bool) {
	for n := int64(0); n < p.count; n++ {
		due := p.start + time.Duration(float64(n)/c.workload.Rate*float64(time.Second))
		if !c.sleepUntil(ctx, min(due, p.until), p.until) || !issue(int(n%int64(len(c.flows))), due) {
			return
		}
	}
}

// sleepUntil reports whether the phase goes on.
func (c *Client) sleepUntil(ctx context.Context, due, end time.Duration) bool {
	// An idle Go program's timers are up to a millisecond late, which would count as latency.
	const timerError = 2 * time.Millisecond
	for ctx.Err() == nil {
		switch now := c.now(); {
		case now >= due:
			return now < end
		case due-now > 2*timerError:
			select {
			case <-time.After(due - now - timerError):
			case <-ctx.Done():
			}
		default:
			wait := unix.NsecToTimeval(int64(due - now))
			_, _ = unix.Select(0, nil, nil, nil, &wait) // if a signal cuts it short, the loop sleeps again
		}
	}
	return false
}

func (c *Client) paceSends(ctx context.Context, p phase) {
	drafts := make([]*draft, len(c.flows))
	for i, f := range c.flows {
		drafts[i] = f.source.newDraft(typeRequest)
		defer drafts[i].release()
	}
	c.pace(ctx, p, func(i int, due time.Duration) bool {
		return c.flows[i].claim(due) && c.flows[i].send(ctx, drafts[i], due)
	})
}

func (c *Client) paceCalls(ctx context.Context, p phase) {
	var callers sync.WaitGroup
	defer callers.Wait()
	planned := make([]chan time.Duration, len(c.flows))
	for i, f := range c.flows {
		planned[i] = make(chan time.Duration)
		defer close(planned[i])
		for lane := range c.workload.Depth {
			callers.Go(func() { f.callLoop(lane, planned[i]) })
		}
	}
	c.pace(ctx, p, func(i int, due time.Duration) bool {
		select {
		case planned[i] <- due:
			return true
		case <-ctx.Done():
			return false
		}
	})
}
