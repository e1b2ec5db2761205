package rails

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

// A socket is one stream over several rails. It ends when the peer has closed
// it, when all that we wrote before Close has arrived, or when its last link fails.
type socket struct {
	stack         *Stack
	local, remote net.Addr
	token         wire.Token
	dialer        bool
	life          context.Context // ends when err is set
	end           context.CancelFunc

	mu       sync.Mutex // guards the rest, and the rails and links; never held across a read or a write
	readable sync.Cond
	writable sync.Cond
	rails    []*rail
	links    []*link // one for each connected rail
	lead     *link   // takes the small writes; nil only if there are no links
	closed   bool
	err      error
	garbage  stack.Buffers // released by unlock, so that no Recycle runs under mu

	reader
	writer
	ticker
}

// A rail is a pair of addresses. It outlives its links.
type rail struct {
	index   uint8
	local   netip.Addr
	remote  netip.AddrPort
	spare   bool   // used only while no other rail is up
	attempt uint32 // counts dials; at the dialer, owned by the dialling goroutine

	link   *link
	health health
	fault  string
	since  time.Duration // when it went out of use; 0 while it is in use

	tally, published tally
}

// A link is a rail's current connection: one socket of the wrapped stack.
type link struct {
	socket *socket
	rail   *rail
	plain  stack.Socket
	dead   bool
	rank   int // only the links with the lowest rank are given data

	linkReader
	linkWriter
	silence
	loss lossMeter
}

var errPeerClosed = fmt.Errorf("rails: the peer has closed the socket: %w", syscall.EPIPE)

func (st *Stack) newSocket(local, remote net.Addr, token wire.Token, dialer bool) (*socket, error) {
	s := &socket{stack: st, local: local, remote: remote, token: token, dialer: dialer}
	s.readable.L, s.writable.L = &s.mu, &s.mu
	s.life, s.end = context.WithCancel(context.Background())
	s.limit, s.toldLimit = wire.FirstWindow, wire.FirstWindow
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := st.add(s); err != nil {
		s.end()
		return nil, err
	}
	s.timer, s.busy = time.AfterFunc(tickInterval, s.tick), true
	return s, nil
}

func (s *socket) unlock() {
	if s.garbage == nil {
		s.mu.Unlock()
		return
	}
	garbage := s.garbage
	s.garbage = nil
	s.mu.Unlock()
	garbage.Release()
}

func (s *socket) addRailLocked(index uint8, local netip.Addr, remote netip.AddrPort, spare bool) *rail {
	r := &rail{index: index, local: local, remote: remote, spare: spare, since: s.stack.now()}
	s.rails = append(s.rails, r)
	slices.SortFunc(s.rails, func(a, b *rail) int { return cmp.Compare(a.index, b.index) }) // they may reach a listener in any order
	return r
}

// attachLocked takes ownership of plain and makes it the link of r, replacing any old one.
func (s *socket) attachLocked(r *rail, plain stack.Socket) {
	if s.err != nil {
		plain.Close()
		return
	}
	old, l := r.link, &link{socket: s, rail: r, plain: plain}
	l.unparked.L = &s.mu
	r.link, s.links = l, append(s.links, l)
	if old != nil {
		s.dropLocked(old, errors.New("the peer gave it up, and dialled it again"))
	}
	r.health.beginProbation(s.stack.now())
	s.electLocked()
	s.stirLocked()
	s.stack.tasks.Go(l.pump)
}

// dropLocked closes a failed link and resends its unacknowledged spans on the others.
// Dropping the last link ends the socket.
func (s *socket) dropLocked(l *link, why error) {
	if l.dead {
		return
	}
	if len(s.links) == 1 {
		if errors.Is(why, io.EOF) {
			why = io.ErrUnexpectedEOF
		}
		s.finishLocked(fmt.Errorf("rails: the last rail to %v failed: %w", s.remote, why))
		return
	}
	r := l.rail
	r.strike(s.stack.now(), why.Error())
	r.health.down = true
	s.retireLocked(l)
	s.electLocked()
	if s.dialer {
		s.rejoinLocked(r, firstRejoin)
	}
	s.resendLocked(l)
	s.stirLocked()
}

// retireLocked stops a link's pump, which closes its socket.
func (s *socket) retireLocked(l *link) {
	if l.dead = true; l.rail.link == l {
		l.rail.link = nil
	}
	s.links = slices.DeleteFunc(slices.Clone(s.links), func(other *link) bool { return other == l }) // callers range over the old slice
	if s.direct == l {
		s.direct = nil
	}
	l.interruptLocked()
	l.unparked.Signal()
}

// electLocked ranks the links, and picks a new lead if the current one is dead or outranked.
func (s *socket) electLocked() {
	const healthy, avoided, spare = 0, 1, 2
	now := s.stack.now()
	for _, l := range s.links {
		r := l.rail
		if r.health.avoided(now) {
			l.rank = avoided
		} else {
			l.rank, r.since = healthy, 0
		}
		if r.spare {
			l.rank = spare
		}
	}
	if best := slices.MinFunc(s.links, func(a, b *link) int { return a.rank - b.rank }); s.lead == nil || s.lead.dead || s.lead.rank > best.rank {
		s.lead = best
	}
	s.writable.Broadcast()
}

// finishLocked ends the socket. What has arrived in order can still be read.
func (s *socket) finishLocked(err error) {
	if s.err != nil {
		return
	}
	s.err, s.lead = err, nil
	for _, l := range s.links {
		s.retireLocked(l)
		for l.unacked.Len() > 0 {
			s.discardLocked(l.unacked.Pop())
		}
	}
	for _, r := range s.rails {
		r.published.failures = r.tally.failures // a closing peer drops its links one by one; do not count those
	}
	s.publishLocked()
	s.order.dropEarly()
	s.timer.Stop()
	s.end()
	s.readable.Broadcast()
	s.writable.Broadcast()
	if s.closed {
		s.stack.remove(s)
	}
	s.stack.tasks.Done()
}

func (s *socket) abort(err error) {
	s.mu.Lock()
	defer s.unlock()
	s.finishLocked(err)
}

func (s *socket) Close() error {
	s.mu.Lock()
	defer s.unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.readDeadline.stop()
	s.writeDeadline.stop()
	s.order.dropReady()
	s.reclaimLocked()
	s.readable.Broadcast()
	s.writable.Broadcast()
	switch {
	case s.err != nil:
		s.stack.remove(s)
	case s.lead == nil:
		s.finishLocked(errClosed)
	default:
		s.sendEndLocked()
	}
	return nil
}

func (s *socket) LocalAddr() net.Addr  { return s.local }
func (s *socket) RemoteAddr() net.Addr { return s.remote }

// Alloc allocates from the lead link. Other links treat the Buffer as ordinary memory.
func (s *socket) Alloc(n int) (stack.Buffer, bool) {
	s.mu.Lock()
	lead := s.lead
	s.mu.Unlock()
	if lead == nil {
		return stack.Buffer{}, false
	}
	return lead.plain.Alloc(n)
}

func (s *socket) SetDeadline(t time.Time) error {
	return cmp.Or(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *socket) SetReadDeadline(t time.Time) error {
	return s.setDeadline(&s.readDeadline, t, (*socket).wakeReadersLocked)
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	return s.setDeadline(&s.writeDeadline, t, func(s *socket) { s.writable.Broadcast() })
}

// A deadline is a flag that a timer sets, so that reads and writes need not read the clock.
type deadline struct {
	passed bool
	timer  *time.Timer
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
}

func (s *socket) setDeadline(d *deadline, t time.Time, wakeLocked func(*socket)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	d.stop()
	if d.passed = !t.IsZero() && time.Until(t) <= 0; d.passed {
		wakeLocked(s)
	} else if !t.IsZero() {
		var timer *time.Timer
		timer = time.AfterFunc(time.Until(t), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if d.timer == timer {
				d.passed = true
				wakeLocked(s)
			}
		})
		d.timer = timer
	}
	return nil
}
