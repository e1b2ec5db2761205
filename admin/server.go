// Package admin implements the admin socket: a Unix socket on which a running service
// answers commands with JSON.
//
// It speaks the same protocol as a Ceph daemon's admin socket, so "ceph daemon", "ceph
// daemonperf" and collectd's ceph plugin work with it, as does msgrctl. Each
// connection carries one request and one reply.
//
// [Listen] starts a [Server], which answers "help", "version", the "perf" and
// "counter" commands, and any [Command] that the service adds. A [Client] sends
// commands to a Server or to a Ceph daemon. There is no authentication beyond the
// socket file's permissions.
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
	// Counters is the registry that the "perf" and "counter" commands show. It may be nil.
	Counters *perfcounters.Registry

	// Commands are the service's own commands. Each prefix must be unique, and differ
	// from those of the built-in commands.
	Commands []Command

	// Mode is the socket file's permissions. Anyone who can connect can run every
	// command. It defaults to 0600.
	Mode fs.FileMode

	// Group is the socket file's group, as a name or a number. By default it is left
	// as the system creates it.
	Group string

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// A Server serves one admin socket. It handles each client on its own goroutine.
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

// Listen creates a Unix socket at path, and serves it in the background until
// [Server.Close]. If a crashed process of the same user left a socket there, Listen
// replaces it. Any other file at path, including a socket in use, is an error.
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

// Close removes the socket file, disconnects the clients, and waits for running
// commands to return. A command that shuts the service down must therefore call Close
// from another goroutine. Close may be called more than once.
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
	// A bug in a command must not crash the service that is being inspected.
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
