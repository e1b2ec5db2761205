package messenger

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/messenger/internal/session"
)

// redialing is the state of a lossless Conn between sockets.
type redialing struct {
	since    time.Duration      // when the last socket was lost
	stop     context.CancelFunc // nil unless we are dialling; called only under Conn.mu
	place    *list.Element      // in sessionIndex.absent, or nil
	attempts int                // since a socket last carried anything
}

// redialIfDueLocked starts to dial for a Conn that has no socket. The end that
// accepted does so only for a LosslessPeer, and only with something to send.
func (c *Conn) redialIfDueLocked() {
	if c.redialing.stop != nil {
		return
	}
	addr := c.peer.Addr
	if !c.peer.Dialed {
		// A peer whose sockets come from elsewhere is behind a proxy or NAT.
		// Here its address may be someone else's.
		claimed := c.state.Remote.AddrPort
		if !c.isShared() || c.replay.Len() == 0 || claimed.Addr() != denc.AddrPortOf(c.remoteAddr).Addr() {
			return
		}
		addr = claimed.String()
	}
	t, _ := parseTarget(addr) // it has been parsed before
	t.addr = c.state.Remote
	ctx, stop := context.WithCancel(c.ctx)
	c.redialing.stop = stop
	c.m.tasks.Go(func() { c.redial(ctx, t) })
}

func (c *Conn) stopRedialLocked() {
	if c.redialing.stop != nil {
		c.redialing.stop()
		c.redialing.stop = nil
	}
}

// redial runs until the Conn has a socket, from either end, or has ended.
func (c *Conn) redial(ctx context.Context, t target) {
	options := &c.m.options
	for {
		c.mu.Lock()
		pause := session.Backoff(c.redialing.attempts, options.InitialBackoff, options.MaxBackoff, rand.Float64())
		c.redialing.attempts++
		c.mu.Unlock()
		if sleep(ctx, pause, nil) != nil {
			return
		}
		err := c.reconnect(ctx, t)
		if ctx.Err() != nil {
			return
		}
		c.mu.Lock()
		c.health.noteFault(err, c.m.now())
		c.mu.Unlock()
	}
}

// reconnect makes one attempt. Success, like a reset, ends the redial's context.
func (c *Conn) reconnect(redial context.Context, t target) error {
	ctx, cancel := c.m.bound(redial)
	defer cancel()
	out, err := c.m.connect(ctx, &t)
	if err != nil {
		return err
	}
	if err := c.resume(out); err != nil {
		return c.m.giveUp(out, err)
	}
	return nil
}

func (c *Conn) resume(out *outgoing) error {
	m := c.m
	for range mostRounds {
		c.mu.Lock()
		if err := cmp.Or(out.ctx.Err(), c.checkListenerLocked(out.shaken)); err != nil {
			c.mu.Unlock()
			return err
		}
		s := &c.state
		s.ConnectSeq++
		request := msgr2.Reconnect{
			Addr: s.Local, ClientCookie: s.ClientCookie, ServerCookie: s.ServerCookie,
			GlobalSeq: m.globalSeq.Add(1), ConnectSeq: s.ConnectSeq, Received: s.Received,
		}
		c.mu.Unlock()

		tag, payload, err := out.exchange(msgr2.TagSessionReconnect, request.Encode())
		if err != nil {
			return err
		}
		if again, err := c.takeAnswer(out, tag, payload); !again {
			return err
		}
	}
	return fmt.Errorf("the peer asked for %d retries on one socket", mostRounds)
}

// takeAnswer acts on the answer to SESSION_RECONNECT.
func (c *Conn) takeAnswer(out *outgoing, tag msgr2.Tag, payload []byte) (again bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := out.ctx.Err(); err != nil {
		return false, err
	}
	switch tag {
	case msgr2.TagWait:
		return false, errWait
	case msgr2.TagSessionReset:
		// Ceph replays into a new session after a partial reset. That could
		// deliver a message twice, so we never do.
		c.endLocked(fmt.Errorf("%w: it restarted, or gave up waiting for us", ErrPeerReset))
		return false, ErrPeerReset
	}
	number, err := msgr2.ParseNumber(tag, payload)
	switch {
	case err != nil:
		return false, err
	case tag == msgr2.TagSessionRetry:
		c.state.ConnectSeq = number
		return true, nil
	case tag == msgr2.TagSessionRetryGlobal:
		err := c.m.raiseGlobalSeq(number)
		return err == nil, err
	case tag != msgr2.TagSessionReconnectOK:
		return false, fmt.Errorf("%w: tag %d in answer to SESSION_RECONNECT", msgr2.ErrMalformed, tag)
	}
	if err := out.keep(); err != nil {
		return false, err
	}
	c.attachLocked(out.socket, out.shaken, nil, number)
	return false, nil
}

// raiseGlobalSeq refuses a number so high that the count could wrap, which
// would make our sockets seem stale to every other peer.
func (m *Messenger) raiseGlobalSeq(floor uint64) error {
	if floor >= 1<<63 {
		return errors.New("the peer holds an impossible global sequence number")
	}
	for {
		seq := m.globalSeq.Load()
		if seq >= floor || m.globalSeq.CompareAndSwap(seq, floor) {
			return nil
		}
	}
}
