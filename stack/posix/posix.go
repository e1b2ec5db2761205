// Package posix implements [stack.Stack] over TCP, on IPv4 and IPv6. It is the
// messenger's default transport, and corresponds to Ceph's ms_type=async+posix.
//
// Sockets rely on the Go runtime's network poller for blocking and deadlines, but make
// their own system calls. A write of many buffers is a single vectored call, and
// ReadBuffers holds pooled memory only while it reads, so an idle socket has no
// buffer. To cut latency, a reader may busy-poll briefly before it sleeps; see
// [Options.Polling].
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
	// Polling is the longest that a reader busy-polls before it sleeps. It defaults to
	// 200 µs; a negative value disables polling. A reader polls only while its socket
	// is the Stack's only busy one, and only while polling is measured to shorten its
	// waits.
	Polling time.Duration

	// Nagle enables Nagle's algorithm, which lets the kernel delay small writes. By
	// default sockets have TCP_NODELAY set.
	Nagle bool

	// ReceiveBuffer sets SO_RCVBUF, in bytes. By default the kernel tunes it.
	ReceiveBuffer int

	// Backlog is how many connections may wait for Accept. It defaults to the system's
	// maximum.
	Backlog int

	// LocalAddr is the source address for Dial. By default the kernel chooses.
	LocalAddr netip.Addr

	// NoIPv4 and NoIPv6 exclude an address family when Listen is given a wildcard
	// address or a host name. They do not affect other IP addresses, or Dial.
	NoIPv4, NoIPv6 bool
}

// A Stack is a [stack.Stack] that uses TCP. It is safe for concurrent use, and runs no
// background goroutines.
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

// New returns a Stack with the given options.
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

// Listen listens on addr, which is HOST:PORT. An empty host means all local addresses,
// and port 0 picks a free port. For a host name, Listen uses the first of its
// addresses that is local, trying IPv4 before IPv6.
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

// Close closes the Stack's listeners and sockets, and cancels dials in progress. It
// may be called more than once.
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

// prepare sets the receive buffer before connect or listen, because the TCP handshake
// fixes the window scale.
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
