package router

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/internal/accept"
	"github.com/asyncmsgr/msgr/internal/keyset"
	"github.com/asyncmsgr/msgr/internal/ratelog"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
)

// dialTimeout bounds resolving and reaching a destination.
const dialTimeout = 10 * time.Second

// A Server is a running router. Its methods are safe for concurrent use.
type Server struct {
	options      Options
	listener     stack.Listener
	pool         *credits
	memory       stack.Pool // what the pool's credits stand for
	epoch        time.Time
	counters     counters
	registration *perfcounters.Registration
	warnings     ratelog.Limiter
	keys         atomic.Pointer[keyset.Set] // nil if none is required

	life       context.Context // ends at Close
	end        context.CancelFunc
	goroutines sync.WaitGroup

	mu         sync.Mutex // guards the rest, and the lists and counts in sources and hosts
	handshakes list.List  // of *handshake, oldest first
	admitted   int        // streams, those being dialled included
	hosts      map[string]*host
	sources    map[string]*source
	departed   []*source // sources with no stream, oldest first
}

// A handshake is an accepted socket that has yet to name its destination, or to prove who it is.
type handshake struct {
	socket stack.Socket
	began  time.Time
}

// Listen starts a router on addr, which runs in the background until [Server.Close].
// ctx limits only the call to Listen.
func Listen(ctx context.Context, addr string, options Options) (*Server, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Server{
		options: options,
		pool:    newCredits(options.Buffers),
		epoch:   time.Now(),
		hosts:   make(map[string]*host),
		sources: make(map[string]*source),
	}
	if options.Keyring != nil {
		keys, damage := keyset.Of(options.Keyring)
		if s.keys.Store(&keys); damage != nil {
			options.Logger.Warn("router: a pending key is not used", "error", damage)
		}
	}
	if s.listener, err = options.Stack.Listen(ctx, addr); err != nil {
		return nil, fmt.Errorf("router: %w", err)
	}
	if s.registration, err = options.Counters.Add(s.section()); err != nil {
		s.listener.Close()
		return nil, fmt.Errorf("router: %w", err)
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.goroutines.Go(func() { accept.Loop(s.listener, options.Logger, s.accepted) })
	s.goroutines.Go(s.patrol)
	return s, nil
}

// Addr returns the address that the router listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close stops listening, closes every stream without draining it, and waits for the
// router's goroutines to exit. It does not close the stacks in [Options].
func (s *Server) Close() error {
	s.end()
	s.listener.Close()
	s.goroutines.Wait()
	s.registration.Remove()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetDepartedLocked(0)
	return nil
}

func (s *Server) accepted(in stack.Socket) {
	var oldest *handshake
	s.mu.Lock()
	if s.handshakes.Len() >= s.options.MaxHandshakes {
		// A real source speaks at once, so the oldest is the least likely to be one.
		oldest = s.handshakes.Remove(s.handshakes.Front()).(*handshake)
	}
	entry := s.handshakes.PushBack(&handshake{in, time.Now()})
	s.mu.Unlock()
	if oldest != nil {
		oldest.socket.Close()
	}
	s.goroutines.Go(func() { s.serve(in, entry) })
}

func (s *Server) serve(plain stack.Socket, entry *list.Element) {
	ctx, end := context.WithCancel(s.life)
	defer end()
	defer context.AfterFunc(ctx, func() { plain.Close() })()

	g := guest{socket: plain}
	err := s.greet(ctx, &g)
	in := g.socket
	defer in.Close()
	s.mu.Lock()
	s.handshakes.Remove(entry)
	s.mu.Unlock()
	if err != nil {
		s.handshakeFailed(in, err)
		return
	}
	src, refused := s.admit(in.RemoteAddr(), g.request.nonce)
	if refused != nil {
		s.refuse(in, refused)
		return
	}
	defer s.depart(src)
	out, dialled, refused := s.connect(ctx, g.request.text)
	if refused != nil {
		s.refuse(in, refused)
		return
	}
	defer out.Close()
	defer context.AfterFunc(ctx, func() { out.Close() })()
	if s.reply(in, record{kind: kindConnected, text: dialled.String()}) == nil {
		s.relay(ctx, &stream{entity: g.entity, destination: dialled, end: end}, src, in, out)
	}
}

func (s *Server) greet(ctx context.Context, g *guest) (err error) {
	plain := g.socket
	if err := plain.SetDeadline(time.Now().Add(s.options.HandshakeTimeout)); err != nil {
		return err
	}
	if g.request, err = readKind(plain, kindConnect); err != nil {
		return err
	}
	if err := s.authenticate(ctx, g); err != nil {
		return err
	}
	return plain.SetDeadline(time.Time{})
}

func (s *Server) reply(in stack.Socket, r record) error {
	if err := in.SetWriteDeadline(time.Now().Add(s.options.HandshakeTimeout)); err != nil {
		return err
	}
	return errors.Join(r.write(in), in.SetWriteDeadline(time.Time{}))
}

func (s *Server) handshakeFailed(in stack.Socket, err error) {
	if s.life.Err() != nil {
		return
	}
	if errors.Is(err, stack.ErrUntrusted) {
		s.refuse(in, &refusal{kindUntrusted, strings.TrimPrefix(err.Error(), stack.ErrUntrusted.Error()+": ")})
		return
	}
	if _, foreign := errors.AsType[protocolError](err); foreign {
		s.refuse(in, &refusal{kindBadRequest, err.Error() + "; this is a router's port, which belongs in ms_routers"})
		return
	}
	s.counters.handshakesFailed.Inc()
	if !errors.Is(err, io.EOF) { // a health check
		s.warnings.Warn(s.options.Logger, "handshake", "router: closed a socket that named no destination",
			"peer", in.RemoteAddr().String(), "error", err)
	}
}

type refusal struct {
	kind   kind
	reason string
}

func (s *Server) refuse(in stack.Socket, r *refusal) {
	if s.life.Err() != nil {
		return
	}
	s.counters.refused[r.kind].Inc()
	s.warnings.Warn(s.options.Logger, fmt.Sprint("refusal ", r.kind), "router: refused a stream",
		"peer", in.RemoteAddr().String(), "reason", r.reason)
	_ = s.reply(in, record{kind: r.kind, text: r.reason}) // the socket closes either way
}

// connect resolves destination itself, and dials only the IP addresses that passed the
// allow-list. If the stack resolved the name again, it could get a different answer.
func (s *Server) connect(ctx context.Context, destination string) (stack.Socket, netip.AddrPort, *refusal) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	allowed, refused := s.resolve(ctx, destination)
	next := s.options.NextStack
	if next == nil {
		next = s.options.Stack
	}
	for i, addr := range allowed {
		deadline, _ := ctx.Deadline()
		attempt, cancel := context.WithTimeout(ctx, time.Until(deadline)/time.Duration(len(allowed)-i))
		out, err := next.Dial(attempt, addr.String())
		cancel()
		if err == nil {
			return out, addr, nil
		}
		refused = cmp.Or(refused, &refusal{kindUnreachable, fmt.Sprintf("the router cannot reach %s: %v", destination, err)})
	}
	return nil, netip.AddrPort{}, refused
}

// resolve returns at least one address, or a refusal.
func (s *Server) resolve(ctx context.Context, destination string) (allowed []netip.AddrPort, _ *refusal) {
	name, port, err := splitAddr(destination)
	if err != nil {
		return nil, &refusal{kindBadRequest, err.Error()}
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		return nil, &refusal{kindUnreachable, fmt.Sprintf("the router cannot resolve %s: %v", name, err)}
	}
	rules := resolveRules(ctx, s.options.Allow, port)
	for _, ip := range ips {
		addr := netip.AddrPortFrom(ip.Unmap(), port)
		if slices.ContainsFunc(rules, func(r Rule) bool { return r.allows(addr) }) {
			allowed = append(allowed, addr)
		}
	}
	if allowed == nil {
		return nil, &refusal{kindNotAllowed, destination + " is not on the router's allow-list; add it there, or dial another address"}
	}
	return allowed, nil
}
