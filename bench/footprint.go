package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/asyncmsgr/msgr/bench/internal/peer"
	"github.com/asyncmsgr/msgr/internal/bench/child"
	"github.com/asyncmsgr/msgr/internal/bench/report"
	"github.com/asyncmsgr/msgr/messenger"
)

type footprint struct {
	conns, queuePairs, connects int
	idleTime                    time.Duration
	table                       *report.Table
}

func newFootprintCommand() *cobra.Command {
	f := footprint{table: report.NewTable("<stack", "<quantity", "value", "<bound", "<verdict")}
	cmd := &cobra.Command{
		Use:   "footprint",
		Short: "Measure a server's memory and CPU with idle connections, and its memory over many connects",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if min(f.conns, f.queuePairs, f.connects) < 10 || f.idleTime <= 0 {
				return errors.New("--conns, --queue-pairs and --connects must be 10 or more, and --idle-time above 0")
			}
			ctx := cmd.Context()
			err := errors.Join(
				withProbe(ctx, peer.MsgrPosix, func(p *probe) error { return f.idle(ctx, p, f.conns, 8) }),
				withProbe(ctx, peer.MsgrShm, func(p *probe) error { return f.idle(ctx, p, f.queuePairs, 0) }),
				withProbe(ctx, peer.MsgrPosix, func(p *probe) error { return f.churn(ctx, p, f.connects) }),
				withProbe(ctx, peer.MsgrShm, func(p *probe) error { return f.churn(ctx, p, max(10, f.connects/10)) }),
			)
			fmt.Fprintf(cmd.OutOrStdout(), "%v\nOf the server's process. Memory is resident, after a garbage collection, without the kernel's own.\n", f.table)
			return err
		},
	}
	cmd.Flags().IntVar(&f.conns, "conns", 10_000, "idle TCP connections")
	cmd.Flags().IntVar(&f.queuePairs, "queue-pairs", 1_000, "idle connections on shm")
	cmd.Flags().IntVar(&f.connects, "connects", 100_000, "TCP connections to open and close; a tenth as many on shm")
	cmd.Flags().DurationVar(&f.idleTime, "idle-time", 12*time.Second, "how long to watch an idle server; the default takes in a keepalive")
	return cmd
}

// A probe is a messenger server in a process of its own, and a client of it.
type probe struct {
	name   string
	server *child.Process
	client *messenger.Messenger
}

func withProbe(ctx context.Context, name string, use func(*probe) error) (err error) {
	p := &probe{name: name}
	if p.server, err = startServer(ctx, name, peer.Shape{Size: 64, Depth: 1}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.server.Stop()) }()
	stack, err := peer.NewStack(name)
	if err != nil {
		return err
	}
	defer stack.Close()
	if p.client, err = messenger.New(messenger.Options{Stack: stack}); err != nil {
		return err
	}
	defer p.client.Close()
	return use(p)
}

// connect opens n Conns and makes a Call on each, since one that was never used may hold less.
func (p *probe) connect(ctx context.Context, n int, thenClose bool) error {
	for range n {
		c, err := p.client.Dial(ctx, p.server.Greeting)
		if err != nil {
			return err
		}
		reply, err := c.Call(ctx, &messenger.Message{Front: make([]byte, 64)})
		if err != nil {
			return err
		}
		if reply.Release(); thenClose {
			c.Close()
		}
	}
	return nil
}

// rise returns how much the server's answer to a question rises during work.
func (p *probe) rise(ctx context.Context, question string, work func() error) (float64, error) {
	before, err := ask(ctx, p.server, question)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := ask(ctx, p.server, question)
	return float64(after - before), err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// settleTime lets the server finish with what it was last sent.
const settleTime = time.Second

func (f *footprint) add(p *probe, quantity string, value, bound float64) {
	if bound == 0 {
		f.table.Add(p.name, quantity, report.Number(value))
		return
	}
	f.table.Add(p.name, quantity, report.Number(value), fmt.Sprintf("at most %g", bound), verdict(value <= bound))
}

func (f *footprint) idle(ctx context.Context, p *probe, conns int, mostKiB float64) error {
	if err := errors.Join(p.connect(ctx, 1, false), f.idleCPU(ctx, p, 1, 1)); err != nil {
		return err
	}
	grown, err := p.rise(ctx, askMemory, func() error { return errors.Join(p.connect(ctx, conns-1, false), pause(ctx, settleTime)) })
	if err != nil {
		return err
	}
	f.add(p, fmt.Sprintf("KiB for each of %d idle connections", conns), grown/1024/float64(conns-1), mostKiB)
	return f.idleCPU(ctx, p, conns, 1.5)
}

func (f *footprint) idleCPU(ctx context.Context, p *probe, conns int, mostPercent float64) error {
	used, err := p.rise(ctx, askCPU, func() error { return pause(ctx, f.idleTime) })
	if err == nil {
		f.add(p, fmt.Sprintf("%% of a core, with %d idle", conns), 100*used/float64(f.idleTime), mostPercent)
	}
	return err
}

// churn leaves out the first tenth, in which the heap finds its size.
func (f *footprint) churn(ctx context.Context, p *probe, connects int) error {
	const flatKiB = 2048
	connect := func(n int) error { return errors.Join(p.connect(ctx, n, true), pause(ctx, settleTime)) }
	if err := connect(connects / 10); err != nil {
		return err
	}
	grown, err := p.rise(ctx, askMemory, func() error { return connect(connects - connects/10) })
	if err == nil {
		f.add(p, fmt.Sprintf("KiB more after %d connects than after %d", connects, connects/10), grown/1024, flatKiB)
	}
	return err
}
