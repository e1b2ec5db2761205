package rails_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asyncmsgr/msgr/internal/dialfrom"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/rails"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantText(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %v, want it to have %q", got, want)
	}
}

var quiet = slog.New(slog.DiscardHandler)

// nearIP and farIP are the dialer's and the listener's addresses on a rail.
func nearIP(rail int) string { return fmt.Sprintf("10.0.%d.1", rail) }
func farIP(rail int) string  { return fmt.Sprintf("10.0.%d.2", rail) }

func addresses(of func(int) string, count int) (ips []string) {
	for rail := range count {
		ips = append(ips, of(rail))
	}
	return ips
}

// A machine is a Stack with several addresses on a Network. Its first is the default.
type machine struct {
	first netip.Addr
	ports map[netip.Addr]stack.Stack
}

func newMachine(n *stacktest.Network, ips ...string) machine {
	m := machine{netip.MustParseAddr(ips[0]), map[netip.Addr]stack.Stack{}}
	for _, ip := range ips {
		m.ports[netip.MustParseAddr(ip)] = n.Host(ip)
	}
	return m
}

func (m machine) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	return m.ports[dialfrom.Or(ctx, m.first)].Dial(ctx, addr)
}

func (m machine) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	if port, ok := m.ports[netip.MustParseAddrPort(addr).Addr()]; ok {
		return port.Listen(ctx, addr)
	}
	return m.ports[m.first].Listen(ctx, addr) // for its error
}

func (m machine) Close() (err error) {
	for _, port := range m.ports {
		err = errors.Join(err, port.Close())
	}
	return err
}

func over(t testing.TB, under stack.Stack, counters *perfcounters.Registry, ips ...string) *rails.Stack {
	options := rails.Options{Counters: counters, Logger: quiet}
	for _, ip := range ips {
		options.Rails = append(options.Rails, netip.MustParsePrefix(ip+"/24"))
	}
	st := must(rails.New(under, options))
	t.Cleanup(func() { st.Close() })
	return st
}

// A fabric is two machines with some rails between them. Each rail carries one pipe's worth per delay.
type fabric struct {
	t                *testing.T
	network          *stacktest.Network
	dialer, listener *rails.Stack
	counters         *perfcounters.Registry // the dialer's
	accepting        stack.Listener
}

const pipeSize = 32 << 10

func newFabric(t *testing.T, count int) *fabric {
	f := &fabric{t: t, network: stacktest.NewNetwork(pipeSize), counters: new(perfcounters.Registry)}
	near, far := addresses(nearIP, count), addresses(farIP, count)
	f.dialer = over(t, newMachine(f.network, near...), f.counters, near...)
	f.listener = over(t, newMachine(f.network, far...), nil, far...)
	for rail := range count {
		f.delay(rail, time.Millisecond)
	}
	return f
}

func inFabric(t *testing.T, count int, test func(*testing.T, *fabric)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFabric(t, count)) })
}

func (f *fabric) cut(rail int)                    { f.network.Cut(nearIP(rail), farIP(rail)) }
func (f *fabric) stall(rail int)                  { f.network.Stall(nearIP(rail), farIP(rail)) }
func (f *fabric) resume(rail int)                 { f.network.Resume(nearIP(rail), farIP(rail)) }
func (f *fabric) delay(rail int, d time.Duration) { f.network.Delay(nearIP(rail), farIP(rail), d) }

const firstEndpoint = "10.0.0.2:6800"

func (f *fabric) listen() {
	if f.accepting == nil {
		f.accepting = must(f.listener.Listen(f.t.Context(), firstEndpoint))
		f.t.Cleanup(func() { f.accepting.Close() })
	}
}

// connect dials the first rail, and gives the others time to join.
func (f *fabric) connect() (near, far stack.Socket) {
	f.listen()
	near, far = must(f.dialer.Dial(f.t.Context(), firstEndpoint)), must(f.accepting.Accept())
	time.Sleep(100 * time.Millisecond)
	return near, far
}

func railOf(s stack.Socket, rail int) stack.RailInfo { return s.Status().Rails.Rails[rail] }

// pattern repeats with a prime period, so that a range out of place shows.
const period = 1_000_003

var pattern = sync.OnceValue(func() []byte {
	b := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return append(b, b...)
})

// A flow writes the pattern to one socket, and checks it at the other.
type flow struct {
	done sync.WaitGroup

	mu            sync.Mutex
	stopped       bool
	final         bool // written includes the last write
	written, read int
	longestGap    time.Duration
	err           error
}

// startFlow asks next for the size of each write, which is at most period, and for the pause after it.
func startFlow(from, to stack.Socket, next func() (int, time.Duration)) *flow {
	f := new(flow)
	f.done.Go(func() { f.fail(f.write(from, next)) })
	f.done.Go(func() { f.fail(f.check(to)) })
	return f
}

func steady(size int, pause time.Duration) func() (int, time.Duration) {
	return func() (int, time.Duration) { return size, pause }
}

func (f *flow) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.err = errors.Join(f.err, err)
}

func (f *flow) write(s stack.Socket, next func() (int, time.Duration)) error {
	for last := false; !last; {
		size, pause := next()
		f.mu.Lock()
		at := f.written % period
		f.written, f.final = f.written+size, f.stopped
		last = f.final
		f.mu.Unlock()
		if _, err := s.Write(pattern()[at:][:size]); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return nil
}

func (f *flow) check(s stack.Socket) error {
	p := make([]byte, 64<<10)
	for read, ended := 0, false; !ended; {
		began := time.Now()
		n, err := s.Read(p)
		if err != nil {
			return err
		}
		if !bytes.Equal(p[:n], pattern()[read%period:][:n]) {
			s.Close()
			return fmt.Errorf("wrong bytes at offset %d", read)
		}
		read += n
		f.mu.Lock()
		f.read, f.longestGap, ended = read, max(f.longestGap, time.Since(began)), f.final && read == f.written
		f.mu.Unlock()
	}
	return nil
}

func (f *flow) progress() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.read
}

// stop waits until all has arrived, and fails the test if the reader ever waited for longer than patience.
func (f *flow) stop(t *testing.T, patience time.Duration) {
	t.Helper()
	f.mu.Lock()
	f.stopped = true
	f.mu.Unlock()
	if f.done.Wait(); f.err != nil || f.longestGap > patience {
		t.Errorf("got the error %v and a gap of %v, want none and at most %v", f.err, f.longestGap, patience)
	}
}

// exchange makes one round trip of text.
func exchange(near, far stack.Socket, text string) error {
	for _, way := range [][2]stack.Socket{{near, far}, {far, near}} {
		if _, err := way[0].Write([]byte(text)); err != nil {
			return err
		}
		got := make([]byte, len(text))
		if _, err := io.ReadFull(way[1], got); err != nil || string(got) != text {
			return errors.Join(err, fmt.Errorf("got %q, want %q", got, text))
		}
	}
	return nil
}
