// Package posix is the TCP stack, on IPv4 and IPv6.
package posix

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/internal/dialfrom"
	"github.com/asyncmsgr/msgr/internal/hostname"
	"github.com/asyncmsgr/msgr/internal/spin"
	"github.com/asyncmsgr/msgr/stack"
)

// Options configures a Stack. The zero value suits most programs.
type Options struct {
	// Polling is how long a reader may poll before it sleeps: 200 µs if
	// zero, not at all if negative. Only the reader of a stack's one busy
	// socket polls, and only while that shortens its waits.
	Polling time.Duration

	// Nagle lets the kernel hold back small writes. It turns TCP_NODELAY off.
	Nagle bool

	// ReceiveBuffer fixes SO_RCVBUF, in bytes. Zero lets the kernel tune it.
	ReceiveBuffer int

	// Backlog is how many connections may wait for Accept.
	// Zero means the most that the system allows.
	Backlog int

	// LocalAddr is the address that Dial connects from.
	// The zero Addr lets the kernel choose.
	LocalAddr netip.Addr

	// NoIPv4 and NoIPv6 keep a listener on a wildcard or a host name from that family.
	NoIPv4, NoIPv6 bool
}

// A Stack makes TCP sockets. It runs no goroutine.
type Stack struct {
	options Options
	spinner *spin.Spinner
	buffers stack.Pool
	vectors sync.Pool // of *vector
	lastID  atomic.Uint64

	life context.Context // ends at Close
	end  context.CancelFunc

	mu   sync.Mutex
	open map[member]struct{} // nil after Close
}

// A member is a socket or a listener.
type member interface{ Close() error }

var _ stack.Stack = (*Stack)(nil)

// New returns a Stack.
func New(options Options) *Stack {
	s := &Stack{options: options, spinner: spin.New(options.Polling), open: make(map[member]struct{})}
	s.vectors.New = func() any { return new(vector) }
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

// Dial connects to addr, which is HOST:PORT.
func (s *Stack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.life.Err() != nil {
		return nil, errClosed("dial", addr)
	}
	defer context.AfterFunc(s.life, cancel)()

	dialer := net.Dialer{Control: s.prepare}
	if from := dialfrom.Or(ctx, s.options.LocalAddr); from.IsValid() {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
	}
	var conn net.Conn
	picked, err := hostname.Pick(ctx, addr)
	if err == nil {
		conn, err = dialer.DialContext(ctx, "tcp", picked)
	}
	if err != nil {
		if s.life.Err() != nil {
			return nil, errClosed("dial", addr)
		}
		return nil, fmt.Errorf("posix: %w", err)
	}
	return s.adopt(conn.(*net.TCPConn))
}

// Listen listens on addr, which is HOST:PORT. An empty host means every
// address, and port 0 a free port. A name means the first of its addresses that
// this host has, with IPv4 before IPv6.
func (s *Stack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	if s.life.Err() != nil {
		return nil, errClosed("listen on", addr)
	}
	inner, err := s.bind(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("posix: %w", err)
	}
	l := &listener{stack: s, tcp: inner.(*net.TCPListener)}
	if err = l.setBacklog(s.options.Backlog); err == nil {
		err = s.join(l)
	}
	if err != nil {
		_ = inner.Close()
		return nil, fmt.Errorf("posix: listen on %s: %w", addr, err)
	}
	return l, nil
}

// Close ends the stack's listeners, sockets and dials.
func (s *Stack) Close() error {
	s.end()
	s.mu.Lock()
	open := s.open
	s.open = nil
	s.mu.Unlock()
	for m := range open {
		_ = m.Close()
	}
	return nil
}

func errClosed(action, addr string) error {
	return fmt.Errorf("posix: %s %s: %w", action, addr, net.ErrClosed)
}

// prepare runs before connect and listen, where the window scale is settled.
func (s *Stack) prepare(_, _ string, raw syscall.RawConn) error {
	if s.options.ReceiveBuffer <= 0 {
		return nil
	}
	return control(raw, "setsockopt SO_RCVBUF", func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, s.options.ReceiveBuffer)
	})
}

func control(raw syscall.RawConn, name string, call func(fd int) error) error {
	var callErr error
	if err := raw.Control(func(fd uintptr) { callErr = call(int(fd)) }); err != nil {
		return err
	}
	return os.NewSyscallError(name, callErr)
}

func (s *Stack) join(m member) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		return net.ErrClosed
	}
	s.open[m] = struct{}{}
	return nil
}

func (s *Stack) leave(m member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, m)
}

type listener struct {
	stack *Stack
	tcp   *net.TCPListener
}

func (l *listener) setBacklog(backlog int) error {
	if backlog <= 0 {
		return nil
	}
	raw, err := l.tcp.SyscallConn()
	if err != nil {
		return err
	}
	// Listening again changes only the backlog.
	return control(raw, "listen", func(fd int) error { return unix.Listen(fd, backlog) })
}

func (l *listener) Accept() (stack.Socket, error) {
	conn, err := l.tcp.AcceptTCP()
	if err != nil {
		return nil, fmt.Errorf("posix: %w", err)
	}
	return l.stack.adopt(conn)
}

func (l *listener) Addr() net.Addr { return l.tcp.Addr() }

func (l *listener) Close() error {
	l.stack.leave(l)
	if err := l.tcp.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
