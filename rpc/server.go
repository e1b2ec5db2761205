package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/msgr/internal/callcount"
	"github.com/asyncmsgr/msgr/internal/ratelog"
	"github.com/asyncmsgr/msgr/messenger"
)

// goAwayGrace is how long a client that was told to go away may still begin
// calls, and how long an idle one is given to hang up.
const goAwayGrace = 5 * time.Second

// A Server serves gRPC services to Clients. Pass it to a generated RegisterXxxServer
// function in place of a *grpc.Server. Its methods are safe for concurrent use.
//
// Handlers run concurrently. A handler's panic is recovered and logged, and fails its call
// with Internal.
type Server struct {
	options   ServerOptions
	messenger *messenger.Messenger
	wire      wire
	observers observers
	counters  callcount.Set
	unknown   *callcount.Method
	log       *slog.Logger
	warnings  ratelog.Limiter

	mu       sync.Mutex // orders changes to the catalog
	catalog  atomic.Pointer[catalog]
	sessions sync.Map // of *session, by *messenger.Conn
	usage    usage
	runners  runners

	draining atomic.Bool // no new peers
	refusing atomic.Bool // nor new calls
}

// NewServer returns a Server that has no services and is not listening yet. The caller
// must call Close or Shutdown.
func NewServer(o ServerOptions) (*Server, error) {
	if err := o.applyDefaults(); err != nil {
		return nil, err
	}
	s := &Server{
		options: o, wire: wire{low: serverLow, proto: protoCodec()}, observers: observers{handlers: slices.Clone(o.StatsHandlers)},
		counters: callcount.Set{Registry: o.Messenger.Counters, Kind: callcount.Server}, log: cmp.Or(o.Messenger.Logger, slog.Default()),
	}
	s.catalog.Store(&catalog{map[string]*method{}, map[string]grpc.ServiceInfo{}})
	o.Messenger.Admit = s.admit
	var err error
	if s.messenger, err = newMessenger(o.Messenger, s.handle, s.connEnded); err != nil {
		return nil, err
	}
	s.unknown = s.counters.Of(callcount.Other)
	return s, nil
}

func (s *Server) admit(peer messenger.Peer) error {
	if s.draining.Load() {
		return messenger.ErrDraining
	}
	if admit := s.options.Messenger.Admit; admit != nil {
		return admit(peer)
	}
	return nil
}

// Listen starts serving at addr, usually HOST:PORT, and returns the bound address. Unlike
// gRPC's Serve it does not block, and ctx bounds only this call. A Server may listen on
// several addresses. Register services first: a call that arrives before its service fails
// with Unimplemented.
func (s *Server) Listen(ctx context.Context, addr string) (net.Addr, error) {
	return s.messenger.Listen(ctx, addr)
}

// Messenger returns the underlying Messenger, for methods such as Dump and Diagnose. The
// Server closes it.
func (s *Server) Messenger() *messenger.Messenger { return s.messenger }

// Close closes every listener and connection, and cancels the context of every call. It
// does not wait for handlers to return.
func (s *Server) Close() error {
	err := s.messenger.Close()
	for _, x := range s.sessions.Range {
		x.(*session).cancelAll()
	}
	s.runners.close()
	s.counters.Close()
	return err
}

// Shutdown closes the Server gracefully, like gRPC's GracefulStop. It refuses new peers,
// tells connected clients to send new calls elsewhere, and blocks until all open calls
// have ended, streams included. If ctx ends first, it cancels the remaining calls and
// returns an error. Either way the Server is closed.
func (s *Server) Shutdown(ctx context.Context) error {
	defer s.Close()
	// The messenger's own drain comes last, since it would stop the messages,
	// credits and cancellations of the calls that are open.
	s.draining.Store(true)
	for _, x := range s.sessions.Range {
		go x.(*session).goAway() // it waits if the peer does not read, until the Conn ends
	}
	began := time.Now()
	for pause := 100 * time.Microsecond; !s.drained(began) && ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		time.Sleep(pause)
	}
	var err error
	if ctx.Err() != nil && s.usage.bytes.Load() > 0 {
		err = fmt.Errorf("rpc: shutdown cut calls short, %d of them in their handlers: %w", s.usage.running.Load(), ctx.Err())
	}
	return errors.Join(err, s.messenger.Shutdown(ctx))
}

// drained reports whether no call is open, and no more will begin. A client hangs up after its last call.
func (s *Server) drained(began time.Time) bool {
	if time.Since(began) >= goAwayGrace {
		s.refusing.Store(true)
	} else {
		for range s.sessions.Range {
			return false
		}
	}
	return s.usage.bytes.Load() == 0
}
