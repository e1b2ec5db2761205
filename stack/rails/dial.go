package rails

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/internal/denc"
	"github.com/asyncmsgr/msgr/internal/dialfrom"
	"github.com/asyncmsgr/msgr/internal/greet"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails/internal/wire"
)

const (
	// A messenger without rails, and Ceph, speak first. Waiting for that
	// spares them a hello that they would log as an error.
	bannerWait = 25 * time.Millisecond

	plainMemory = time.Minute // how long a peer that refused a hello is not sent another
	maxPeers    = 4096        // at this size, Stack.peers is cleared

	detourAfter = time.Second
	joinTimeout = 5 * time.Second

	firstRejoin, slowestRejoin = 250 * time.Millisecond, time.Second
)

// A peer caches what earlier dials learned about an address.
type peer struct {
	plainUntil time.Duration
	speaks     bool             // it answered a hello
	detours    []netip.AddrPort // its other rails, if this address is one
}

func (st *Stack) recall(addr string) peer {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.peers[addr]
}

func (st *Stack) remember(addr string, p peer) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.peers) >= maxPeers {
		clear(st.peers)
	}
	st.peers[addr] = p
}

// Dial connects to addr. It returns when one rail is up, and adds the others in
// the background. If addr does not answer, and is a rail of a listener that was
// reached before, Dial tries that listener's other rails.
func (st *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	if endpoint, ok := dialfrom.Rail(ctx); ok {
		return st.under.Dial(ctx, endpoint.String())
	}
	addr, err := hostname.Pick(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("rails: %w", err)
	}
	known := st.recall(addr)
	if st.now() < known.plainUntil {
		return st.dialFromRail(ctx, addr)
	}
	s, err := st.openByAnyRail(ctx, addr, known)
	if errors.Is(err, wire.ErrNotRails) {
		if s, err = st.dialFromRail(ctx, addr); err == nil {
			// One that had rails may only have been restarting, and is asked again next time.
			if known.speaks {
				st.remember(addr, peer{})
			} else {
				st.remember(addr, peer{plainUntil: st.now() + plainMemory})
			}
		}
	}
	return s, err
}

func (st *Stack) dialFromRail(ctx context.Context, addr string) (stack.Socket, error) {
	to, _ := netip.ParseAddrPort(addr) // a name leaves the choice to the kernel
	return st.under.Dial(dialfrom.With(ctx, railTo(st.options.Rails, to.Addr())), addr)
}

func (st *Stack) openByAnyRail(ctx context.Context, addr string, known peer) (stack.Socket, error) {
	if target, err := netip.ParseAddrPort(addr); err == nil && len(known.detours) > 0 {
		for _, via := range slices.Concat([]netip.AddrPort{target}, known.detours) {
			brief, cancel := context.WithTimeout(ctx, detourAfter)
			s, err := st.open(brief, addr, via.String(), true)
			cancel()
			// A refusal shows that the path works.
			if err == nil || via == target && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, wire.ErrNotRails)) {
				return s, err
			}
		}
	}
	return st.open(ctx, addr, addr, known.speaks)
}

// open opens a socket to addr by dialling via, which is addr or another rail of the same listener.
func (st *Stack) open(ctx context.Context, addr, via string, speaks bool) (stack.Socket, error) {
	plain, err := st.dialFromRail(ctx, via)
	if err != nil {
		return nil, err
	}
	dialled, remote := path{denc.AddrPortOf(plain.LocalAddr()).Addr(), denc.AddrPortOf(plain.RemoteAddr())}, plain.RemoteAddr()
	hello := wire.Hello{Verb: wire.Open, Rails: st.options.Rails}
	if via != addr {
		target := netip.MustParseAddrPort(addr) // only such an address has detours
		hello.Endpoints, remote = []netip.AddrPort{target}, net.TCPAddrFromAddrPort(target)
	}
	var banner []byte
	var welcome wire.Hello
	err = shake(ctx, plain, func() (err error) {
		if !speaks {
			if banner, err = awaitBanner(plain); len(banner) > 0 || err != nil {
				return err
			}
		}
		welcome, err = ask(plain, hello)
		return err
	})
	if err != nil {
		plain.Close()
		return nil, fmt.Errorf("rails: dial %s: %w", via, err)
	}
	known := peer{speaks: len(banner) == 0}
	if target := denc.AddrPortOf(remote); slices.Contains(welcome.Endpoints, target) {
		known.detours = slices.DeleteFunc(slices.Clone(welcome.Endpoints), func(a netip.AddrPort) bool {
			return a == target || !railTo(st.options.Rails, a.Addr()).IsValid()
		})
	}
	if st.remember(addr, known); len(welcome.Endpoints) == 0 {
		return greet.Unread(plain, banner), nil
	}
	s, err := st.newSocket(plain.LocalAddr(), remote, welcome.Token, true)
	if err != nil {
		plain.Close()
		return nil, err
	}
	paths, spare := pair(st.options.Rails, welcome.Endpoints, dialled)
	s.start(plain, paths, spare)
	return s, nil
}

// awaitBanner returns the first byte of a peer that speaks first, or nothing.
func awaitBanner(plain stack.Socket) ([]byte, error) {
	first := make([]byte, 1)
	if err := plain.SetReadDeadline(time.Now().Add(bannerWait)); err != nil {
		return nil, err
	}
	n, err := plain.Read(first)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, fmt.Errorf("%w: %w", wire.ErrNotRails, err)
	}
	return first[:n], plain.SetReadDeadline(time.Time{})
}

// ask sends a hello, and returns the Welcome.
func ask(plain stack.Socket, hello wire.Hello) (wire.Hello, error) {
	_, err := plain.Write(hello.Append(nil))
	if err == nil {
		_, err = wire.ReadMagic(plain)
	}
	if errors.Is(err, wire.ErrNotRails) {
		return wire.Hello{}, err
	} else if err != nil {
		return wire.Hello{}, fmt.Errorf("%w: %w", wire.ErrNotRails, err)
	}
	answer, err := wire.ReadHello(plain)
	if err == nil && answer.Verb != wire.Welcome {
		err = errors.New("the listener there does not know this connection")
	}
	return answer, err
}

// start gives a dialer's socket its rails, the first of which is connected.
func (s *socket) start(plain stack.Socket, paths []path, spare bool) {
	s.mu.Lock()
	defer s.unlock()
	for i, p := range paths {
		r := s.addRailLocked(uint8(i), p.from, p.to, spare && i == 0)
		if i == 0 {
			s.attachLocked(r, plain)
		} else {
			s.rejoinLocked(r, 0)
		}
	}
}

// rejoinLocked dials r until it has a socket, or s ends.
func (s *socket) rejoinLocked(r *rail, pause time.Duration) {
	if s.err != nil {
		return
	}
	s.stack.tasks.Go(func() {
		for ; ; pause = min(max(2*pause, firstRejoin), slowestRejoin) {
			select {
			case <-time.After(pause):
			case <-s.life.Done():
				return
			}
			if plain, err := s.dialRail(r); s.joined(r, plain, err) {
				return
			}
		}
	})
}

func (s *socket) dialRail(r *rail) (stack.Socket, error) {
	ctx, cancel := context.WithTimeout(s.life, joinTimeout)
	defer cancel()
	plain, err := s.stack.under.Dial(dialfrom.With(ctx, r.local), r.remote.String())
	if err != nil {
		return nil, err
	}
	r.attempt++
	err = shake(ctx, plain, func() error {
		_, err := ask(plain, wire.Hello{Verb: wire.Join, Token: s.token, Rail: r.index, Attempt: r.attempt})
		return err
	})
	if err != nil {
		plain.Close()
	}
	return plain, err
}

func (s *socket) joined(r *rail, plain stack.Socket, err error) bool {
	s.mu.Lock()
	defer s.unlock()
	if err != nil {
		r.fault = err.Error()
		return false
	}
	s.attachLocked(r, plain)
	return true
}
