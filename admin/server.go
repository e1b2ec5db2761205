// Package admin serves commands on a Unix socket, and calls them.
//
// The socket speaks the protocol of a Ceph daemon's, so `ceph daemon`,
// `ceph daemonperf` and collectd's ceph plugin work with it. A [Server] answers
// help, version and the perf and counter commands, and whatever [Command]s the
// service adds.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/asyncmsgr/msgr/internal/accept"
	"github.com/asyncmsgr/msgr/perfcounters"
)

const (
	// maxClients bounds descriptors and memory. At the limit the oldest client
	// makes way, so that silent ones cannot lock an operator out.
	maxClients = 256

	ioTimeout      = 10 * time.Second // to send a request, and again to take the reply
	commandTimeout = time.Minute
)

// Options configures a [Server].
type Options struct {
	Counters *perfcounters.Registry // what the perf and counter commands show
	Commands []Command              // the service's own

	// Mode and Group say who may connect, and so run every command.
	Mode  fs.FileMode // 0600 if zero
	Group string      // a name or a number; the process's own if empty

	Logger *slog.Logger
}

// A Server answers on one admin socket, each client on its own goroutine.
type Server struct {
	log      *slog.Logger
	commands table
	socket   *socketFile
	close    func() error

	accepting sync.WaitGroup
	serving   sync.WaitGroup

	mu      sync.Mutex // guards clients
	clients []*client  // oldest first
}

type client struct {
	conn   net.Conn
	cancel context.CancelFunc
}

func (c *client) drop() {
	c.conn.Close()
	c.cancel()
}

// Listen creates a socket at path and serves it until Close. It replaces the
// socket that a crashed process of the same user left, and no other file.
func Listen(path string, o Options) (*Server, error) {
	s, err := newServer(o)
	if err != nil {
		return nil, err
	}
	s.socket, err = createSocket(path, cmp.Or(o.Mode, 0o600), o.Group)
	if err != nil {
		return nil, fmt.Errorf("admin: listen on %s: %w", path, err)
	}
	s.close = sync.OnceValue(s.shutDown)
	s.accepting.Go(func() { accept.Loop(s.socket, s.log, s.admit) })
	return s, nil
}

func newServer(o Options) (*Server, error) {
	s := &Server{log: cmp.Or(o.Logger, slog.Default())}
	return s, s.commands.fill(slices.Concat(basicCommands(&s.commands), perfCommands(o.Counters), o.Commands))
}

// Close removes the socket, drops the clients and waits for running commands,
// so a command that ends the service must call it on another goroutine.
// It may be called again.
func (s *Server) Close() error { return s.close() }

func (s *Server) shutDown() error {
	err := s.socket.Close()
	s.accepting.Wait()
	s.mu.Lock()
	clients := slices.Clone(s.clients)
	s.mu.Unlock()
	for _, c := range clients {
		c.drop()
	}
	s.serving.Wait()
	if err != nil {
		return fmt.Errorf("admin: close: %w", err)
	}
	return nil
}

func (s *Server) admit(conn net.Conn) {
	ctx, cancel := context.WithCancel(context.Background())
	c := &client{conn, cancel}
	var oldest *client
	s.mu.Lock()
	if len(s.clients) == maxClients {
		oldest, s.clients = s.clients[0], s.clients[1:]
	}
	s.clients = append(s.clients, c)
	s.mu.Unlock()
	if oldest != nil {
		oldest.drop()
	}
	s.serving.Go(func() {
		s.serve(ctx, conn)
		c.drop()
		s.socket.refill()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.clients = slices.DeleteFunc(s.clients, func(other *client) bool { return other == c })
	})
}

func (s *Server) serve(ctx context.Context, conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(ioTimeout)) // fails only once conn is closed
	req, err := readRequest(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errorf(syscall.ETIMEDOUT, "no whole request came in %v; end it with a newline or a NUL", ioTimeout)
	}
	var body []byte
	if err == nil {
		body, err = s.answer(ctx, req)
	}
	if err != nil {
		body = encodeError(err)
	}
	_ = conn.SetDeadline(time.Now().Add(ioTimeout))
	if writeReply(conn, body) != nil {
		return
	}
	// A client that is still sending would get a reset in place of the reply.
	if unix, ok := conn.(*net.UnixConn); ok && unix.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

func (s *Server) answer(ctx context.Context, req request) (body []byte, err error) {
	e, err := s.commands.find(req.prefix)
	if err != nil {
		return nil, err
	}
	args, err := argsFromJSON(e.Command, req.fields)
	if err != nil {
		return nil, usageError(e.Command, err)
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	select {
	case e.running <- struct{}{}:
		defer func() { <-e.running }()
	case <-ctx.Done():
		return nil, errorf(syscall.EBUSY, "%d earlier requests for %q are still running", runsPerCommand, e.Prefix)
	}
	// Looking at a service must not end it.
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("admin command panicked", "command", e.Prefix, "panic", cause, "stack", string(debug.Stack()))
			err = errorf(syscall.EIO, "%q panicked: %v; the service's log has the stack", e.Prefix, cause)
		}
	}()
	result, err := e.Run(ctx, args)
	if err != nil {
		return nil, err
	}
	return encodeResult(result, req.format)
}
