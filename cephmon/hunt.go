package cephmon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/messenger"
)

const (
	firstRounds = 3

	// A broken socket shows that the monitor is up, so it gets this many tries in a round.
	triesWhenBroken = 8

	// A monitor outside the quorum accepts the connection and then says nothing, so each
	// attempt has a timeout. It doubles with each round, as does the pause between rounds.
	firstPatience, longestPatience = 3 * time.Second, 24 * time.Second
	firstPause, longestPause       = 100 * time.Millisecond, 3 * time.Second

	shortestRenewal, renewalRetry = time.Second, 15 * time.Second
)

// keep replaces conn whenever it ends, until Close.
func (c *Client) keep(conn *messenger.Conn) {
	for {
		c.renewTickets(conn)
		if c.life.Err() != nil {
			return
		}
		lost := conn.Peer().Addr
		c.log.Info("lost a Ceph monitor; looking for another", "peer", lost, "error", conn.Err())
		time.Sleep(rand.N(firstPause)) // a monitor's clients must not all move at once, nor spin
		var err error
		if conn, err = c.hunt(c.life, lost, math.MaxInt); err != nil {
			return
		}
	}
}

// renewTickets renews the tickets whenever they are due, until conn or the Client ends.
// Every login grants fresh tickets, so it just dials a second connection and closes it.
func (c *Client) renewTickets(conn *messenger.Conn) {
	for least := shortestRenewal; ; {
		var due <-chan time.Time
		if at := c.messenger.TicketsDue(); !at.IsZero() {
			due = time.After(max(time.Until(at), least))
		}
		select {
		case <-due:
		case <-conn.Context().Done():
			return
		case <-c.life.Done():
			return
		}
		least = shortestRenewal
		if extra, err := c.messenger.Dial(c.life, conn.Peer().Addr); err == nil {
			extra.Close()
		} else if least = renewalRetry; c.life.Err() == nil {
			c.log.Warn("could not renew Ceph tickets", "peer", conn.Peer().Addr, "error", err)
		}
	}
}

// hunt tries the monitors in turn for up to rounds rounds. lost, the one that just failed, comes last.
func (c *Client) hunt(ctx context.Context, lost string, rounds int) (*messenger.Conn, error) {
	patience, pause := firstPatience, firstPause
	for round := 1; ; round++ {
		var failures []error
		for _, addr := range c.candidates(lost) {
			conn, err := c.visit(ctx, addr, patience)
			if err == nil {
				return conn, nil
			}
			if failures = append(failures, err); ctx.Err() != nil {
				break
			}
		}
		trouble := fmt.Errorf("no monitor is usable: %w", errors.Join(failures...))
		c.update(func() { c.trouble = trouble })
		if round == rounds {
			return nil, trouble
		}
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), trouble)
		}
		patience, pause = min(2*patience, longestPatience), min(2*pause, longestPause)
	}
}

// visit tries each address of a monitor's name.
func (c *Client) visit(ctx context.Context, addr string, patience time.Duration) (conn *messenger.Conn, err error) {
	err = hostname.Each(ctx, hostname.Search{Addr: addr, Patience: triesWhenBroken * patience}, func(ctx context.Context) (err error) {
		conn, err = c.subscribe(ctx, addr, patience)
		for try := 1; try < triesWhenBroken && broke(err); try++ {
			conn, err = c.subscribe(ctx, addr, patience)
		}
		return err
	})
	return conn, err
}

func broke(err error) bool {
	causes := []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE, messenger.ErrPeerClosed}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// candidates lists the monitors that we were given and those of the map.
func (c *Client) candidates(last string) []string {
	addrs := slices.Clone(c.seeds)
	for _, monitor := range c.Map().Monitors {
		for _, addr := range monitor.Addrs {
			if !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
	}
	next := slices.Index(addrs, last) + 1
	return slices.Concat(addrs[next:], addrs[:next])
}

// subscribe dials a monitor, and returns the connection once the first monmap has arrived.
func (c *Client) subscribe(ctx context.Context, addr string, patience time.Duration) (*messenger.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer in %v; the monitor may be out of quorum", patience))
	defer cancel()
	conn, err := c.messenger.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	if peer := conn.Peer(); peer.Type != "mon" {
		conn.Close()
		return nil, fmt.Errorf("%s is %v, not a monitor", addr, peer)
	}
	first := make(chan error, 1)
	c.update(func() { c.subscribed, c.firstMap = conn, first })
	if err = conn.Send(ctx, subscription()); err == nil {
		select {
		case err = <-first:
		case <-conn.Context().Done():
			err = conn.Err()
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("get the monmap from %s: %w", addr, err)
	}
	c.update(func() { c.conn, c.trouble = conn, nil })
	return conn, nil
}

// handler takes the monmaps that we subscribed to, and passes on all else.
func (c *Client) handler(next messenger.Handler) messenger.Handler {
	return func(ctx context.Context, conn *messenger.Conn, m *messenger.Message) {
		if taken := m.Type == typeMonMap && c.takeMap(conn, m.Front); !taken && next != nil {
			next(ctx, conn, m)
		}
	}
}

func (c *Client) takeMap(from *messenger.Conn, front []byte) (taken bool) {
	monmap, err := decodeMap(front)
	c.mu.Lock()
	defer c.mu.Unlock()
	if from != c.subscribed {
		return false
	}
	switch known := c.monmap.Monitors != nil; {
	case err != nil:
	case known && monmap.FSID != c.monmap.FSID:
		err = fmt.Errorf("it belongs to cluster %v, not %v", monmap.FSID, c.monmap.FSID)
	case monmap.Epoch >= c.monmap.Epoch:
		c.monmap = monmap
	}
	select {
	case c.firstMap <- err:
	default:
	}
	return true
}
