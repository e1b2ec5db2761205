package load

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

// inParallel calls do for 0 to n-1, a few at a time, until one fails.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	const workers = 16
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range min(n, workers) {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(ctx, i); err != nil {
					cancel(err)
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// connect opens every Conn. The caller closes them, also after an error.
func (c *Client) connect(ctx context.Context, m *messenger.Messenger, addr string) error {
	w := c.workload
	c.conns, c.flows = make([]*messenger.Conn, w.Conns+w.IdleConns), make([]*flow, w.Conns)
	return inParallel(ctx, len(c.conns), func(ctx context.Context, i int) (err error) {
		if c.conns[i], err = m.Dial(ctx, addr); err != nil || i >= w.Conns {
			return err
		}
		c.sockets.note(c.conns[i])
		c.flows[i], err = c.begin(ctx, c.conns[i])
		return err
	})
}

func (c *Client) begin(ctx context.Context, conn *messenger.Conn) (*flow, error) {
	w := c.workload
	p := plan{Version: protocolVersion, Seed: rand.Uint64(), Shape: w.Shape}
	f := &flow{
		client:  c,
		conn:    conn,
		source:  newSource(conn, w.Shape, w.Size, p.Seed, c.pattern),
		drained: make(chan struct{}, 1),
		nextSeq: make([]uint32, w.lanes()),
		replies: newChecker(w.Shape, w.ReplySize, ^p.Seed, c.pattern),
	}
	switch {
	case w.Mode != Async || w.Rate > 0:
	case c.windowFits():
		f.inline = f.source.newDraft(typeRequest)
	default:
		f.credits = make(chan time.Duration, w.Depth)
	}
	c.table.add(conn, f)

	front, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	if _, err := ask(ctx, conn, &messenger.Message{Type: typeBegin, Front: front}); err != nil {
		return nil, fmt.Errorf("start a run at %s: %w", conn.Peer().Addr, err)
	}
	return f, nil
}

// windowFits reports whether Send will always find room. A Handler that waited
// for room would stop taking replies, which the server may be waiting to send.
func (c *Client) windowFits() bool {
	const (
		overhead  = 512       // more than a message costs beside its payload
		allowance = 128 << 10 // what each Conn may queue outside the Messenger's total
	)
	w := c.workload
	window := w.Depth * (w.Size + overhead)
	return window <= c.sendBytes && (window <= allowance || window*w.Conns <= c.sendBytes)
}
