//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/internal/test/testenv"
	"github.com/asyncmsgr/msgr/messenger"
)

func TestRollingRestartOfAChainHasNoUnknownOutcome(t *testing.T) {
	t.Parallel()
	for name, delivery := range map[string]messenger.Delivery{"lossy": messenger.Lossy, "lossless": messenger.Lossless} {
		t.Run(name, func(t *testing.T) {
			const rounds = 5
			c := newChain(t, delivery)
			stop := sync.OnceFunc(c.load())
			defer stop()
			for range rounds {
				for _, n := range c.nodes {
					c.flows()
					n.shutDown()
					n.start()
				}
			}
			c.flows()
			stop()
			for _, n := range c.nodes {
				n.shutDown()
			}
			c.wantEachRanOnce()
		})
	}
}

// A chain is three Messengers on TCP. Two forward each Call to the next, and the tail runs it.
type chain struct {
	t        *testing.T
	delivery messenger.Delivery
	nodes    []*node // the head first

	retained        sync.WaitGroup // the goroutines that answer retained requests
	asked, answered atomic.Uint64  // requests are numbered from 1

	mu   sync.Mutex
	runs map[uint64]int // at the tail, by number
}

func newChain(t *testing.T, delivery messenger.Delivery) *chain {
	c := &chain{t: t, delivery: delivery, runs: map[uint64]int{}}
	t.Cleanup(c.retained.Wait)
	next := ""
	for _, name := range []string{"tail", "middle", "head"} {
		// An address of its own, so that no other socket takes its port during a restart.
		n := &node{chain: c, name: name, addr: fmt.Sprintf("127.0.1.%d:0", 1+servers.Add(1)%250), next: next}
		n.start()
		c.nodes, next = append([]*node{n}, c.nodes...), n.addr
	}
	return c
}

// newHop returns a new Messenger, with its way to addr.
func (c *chain) newHop(addr string, handler messenger.Handler) *hop {
	m, err := messenger.New(messenger.Options{Handler: handler, Policy: func(messenger.Peer) messenger.Policy {
		return messenger.Policy{Delivery: c.delivery}
	}})
	check(c.t, err)
	c.t.Cleanup(func() { m.Close() })
	return &hop{from: m, to: addr}
}

// load keeps Calls going to the head. stop waits for those under way.
func (c *chain) load() (stop func()) {
	var stopped atomic.Bool
	var callers sync.WaitGroup
	head := c.newHop(c.nodes[0].addr, nil)
	for range 16 {
		callers.Go(func() {
			for !stopped.Load() && !c.t.Failed() {
				if err := c.ask(head, c.asked.Add(1)); err != nil {
					c.t.Errorf("the client: %v", err)
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		callers.Wait()
	}
}

func (c *chain) ask(head *hop, number uint64) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), testenv.Patience)
	defer cancel()
	request := binary.LittleEndian.AppendUint64(nil, number)
	if number%17 == 0 {
		request = bytes.Repeat(request, 40_000) // so that a Shutdown meets messages that have half left
	}
	reply, err := head.call(ctx, &messenger.Message{Front: request})
	if err != nil {
		return fmt.Errorf("request %d: %w", number, err)
	}
	defer reply.Release()
	if !bytes.Equal(reply.Front, request) {
		return fmt.Errorf("request %d got the reply of another", number)
	}
	c.answered.Add(1)
	return nil
}

// flows waits until more requests are answered than were under way.
func (c *chain) flows() {
	want := c.answered.Load() + 200
	testenv.Eventually(c.t, "requests to be answered", func() bool { return c.t.Failed() || c.answered.Load() >= want })
	if c.t.Failed() {
		c.t.FailNow()
	}
}

func (c *chain) run(number uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs[number]++
}

func (c *chain) wantEachRanOnce() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for number := range c.asked.Load() {
		if got := c.runs[number+1]; got != 1 {
			c.t.Errorf("request %d ran %d times, want once", number+1, got)
		}
	}
}

// A node is one place in a chain. It outlives its Messengers.
type node struct {
	*chain
	name, addr string
	next       string // "" at the tail
	messenger  *messenger.Messenger
}

func (n *node) start() {
	var next *hop
	next = n.newHop(n.next, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if binary.LittleEndian.Uint64(m.Front)%2 == 0 {
			n.answer(ctx, c, m, next)
			return
		}
		kept := m.Retain()
		n.retained.Go(func() {
			defer kept.Release()
			n.answer(ctx, c, kept, next)
		})
	})
	// A process that another test is starting holds our old listener from its fork to its exec.
	var addr net.Addr
	var err error
	testenv.Eventually(n.t, "the address to be free", func() bool {
		addr, err = next.from.Listen(n.t.Context(), n.addr)
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	check(n.t, err)
	n.messenger, n.addr = next.from, addr.String()
}

func (n *node) answer(ctx context.Context, c *messenger.Conn, m *messenger.Message, next *hop) {
	number, reply := binary.LittleEndian.Uint64(m.Front), m
	if n.next == "" {
		n.run(number)
	} else {
		var err error
		if reply, err = next.call(ctx, m); err != nil {
			n.t.Errorf("the %s, forwarding request %d: %v", n.name, number, err)
			return
		}
		defer reply.Release()
	}
	if err := c.Reply(ctx, m.TID, reply); err != nil {
		n.t.Errorf("the %s, answering request %d: %v", n.name, number, err)
	}
}

func (n *node) shutDown() {
	ctx, cancel := context.WithTimeout(n.t.Context(), testenv.Patience)
	defer cancel()
	if err := n.messenger.Shutdown(ctx); err != nil {
		n.t.Fatalf("the %s: %v", n.name, err)
	}
}

// A hop makes Calls to one address, across the restarts of what listens there.
type hop struct {
	from *messenger.Messenger
	to   string

	mu   sync.Mutex // held while dialling, so that callers share a Conn
	conn *messenger.Conn
}

// call tries again only where that is safe.
func (h *hop) call(ctx context.Context, m *messenger.Message) (*messenger.Message, error) {
	var refused *messenger.Conn
	for {
		c, err := h.connOtherThan(ctx, refused)
		if err != nil {
			return nil, err
		}
		reply, err := c.Call(ctx, m)
		if !errors.Is(err, messenger.ErrNotSent) || ctx.Err() != nil {
			return reply, err
		}
		refused = c
	}
}

// connOtherThan leaves the refused Conn open, for its Calls are still answered. The peer closes it.
func (h *hop) connOtherThan(ctx context.Context, refused *messenger.Conn) (*messenger.Conn, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.conn == nil || h.conn == refused {
		var err error
		if h.conn, err = h.from.Dial(ctx, h.to); err != nil {
			if ctx.Err() != nil {
				return nil, err
			}
			time.Sleep(time.Millisecond) // the peer is draining, or not yet back
		}
	}
	return h.conn, nil
}
