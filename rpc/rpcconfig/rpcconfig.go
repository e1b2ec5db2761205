// Package rpcconfig starts an rpc server or client from a [config.Config], complete with
// its stack, counters, admin socket and metrics endpoint.
//
// It is a separate package so that programs using only config do not link gRPC, and those
// using only rpc do not link the configuration parsers.
package rpcconfig

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strconv"

	"google.golang.org/grpc"

	"github.com/asyncmsgr/msgr/config"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc"
)

// A Server is an [rpc.Server] together with the [config.Service] that owns its stack,
// admin socket and metrics endpoint.
type Server struct {
	*rpc.Server
	Service *config.Service

	config  *config.Config
	options messenger.Options
}

// StartServer creates a Server from c. Register services on it, and then call Listen. The
// caller must call Close or Shutdown.
//
// Limits left zero in o default to c's ms_rpc_* options. o.Messenger must be zero and
// p.NewMessenger nil, because the Messenger's options come from c and p.
func StartServer(c *config.Config, p config.Program, o rpc.ServerOptions) (_ *Server, err error) {
	s, values := &Server{config: c}, c.Values()
	for name, field := range map[string]*int{
		maxRecvSize: &o.MaxRecvMsgSize, maxSendSize: &o.MaxSendMsgSize,
		"ms_rpc_max_calls": &o.MaxCalls, "ms_rpc_max_calls_per_peer": &o.MaxCallsPerPeer, "ms_rpc_max_bytes": &o.MaxBytes,
	} {
		*field = cmp.Or(*field, number(values[name]))
	}
	s.Service, err = start(c, p, o.Messenger, func(m messenger.Options) (_ layer, err error) {
		s.options, o.Messenger = m, m
		s.Server, err = rpc.NewServer(o)
		return s.Server, err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Listen starts serving at the configured public_addr in the background, and returns the
// bound address.
func (s *Server) Listen(ctx context.Context) (net.Addr, error) { return s.Service.Listen(ctx) }

// NewClient returns a Client for the calls that this Server makes to others. It uses the
// Server's stack, keys, limits and counters, so o.Messenger must be zero. The caller must
// close the Client, before the Server.
func (s *Server) NewClient(target string, o rpc.ClientOptions) (*rpc.Client, error) {
	if err := checkUnset(o.Messenger); err != nil {
		return nil, err
	}
	client, err := newClient(s.config, target, s.options, o)
	if err != nil {
		return nil, err
	}
	if err := s.Service.Attach(client.Messenger()); err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

// Shutdown drains the Server as [rpc.Server.Shutdown] does, and then closes its Service.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.Server.Shutdown(ctx)
	return errors.Join(err, s.Close())
}

// Close closes the Server and its Service, cancelling open calls.
func (s *Server) Close() error { return s.Service.Close() }

// A Client is an [rpc.Client] together with the [config.Service] that owns its stack,
// admin socket and metrics endpoint.
type Client struct {
	*rpc.Client
	Service *config.Service
}

// StartClient creates a Client for the servers in c's ms_rpc_target, which must be set.
// The caller must close the Client. As for [StartServer], o.Messenger must be zero and
// p.NewMessenger nil.
func StartClient(c *config.Config, p config.Program, o rpc.ClientOptions) (_ *Client, err error) {
	client, target := new(Client), c.Values()["ms_rpc_target"]
	if target == "" {
		return nil, errors.New("rpcconfig: ms_rpc_target is not set; give the HOST:PORT of each server")
	}
	client.Service, err = start(c, p, o.Messenger, func(m messenger.Options) (_ layer, err error) {
		client.Client, err = newClient(c, target, m, o)
		return client.Client, err
	})
	if err != nil {
		return nil, err
	}
	return client, nil
}

// Close closes the Client and its Service, cancelling open calls.
func (c *Client) Close() error { return c.Service.Close() }

const maxRecvSize, maxSendSize = "ms_rpc_max_recv_size", "ms_rpc_max_send_size"

func newClient(c *config.Config, target string, m messenger.Options, o rpc.ClientOptions) (*rpc.Client, error) {
	values := c.Values()
	limits := []grpc.CallOption{grpc.MaxCallRecvMsgSize(number(values[maxRecvSize]))}
	if limit := number(values[maxSendSize]); limit > 0 {
		limits = append(limits, grpc.MaxCallSendMsgSize(limit))
	}
	o.Messenger, o.CallOptions = m, slices.Concat(limits, o.CallOptions)
	return rpc.NewClient(target, o)
}

// number reads a value that package config has checked.
func number(value string) int {
	n, _ := strconv.Atoi(value)
	return n
}

// A layer is a Server or a Client.
type layer interface {
	io.Closer
	Messenger() *messenger.Messenger
}

func start(c *config.Config, p config.Program, given messenger.Options, newLayer func(messenger.Options) (layer, error)) (*config.Service, error) {
	if err := checkUnset(given); err != nil {
		return nil, err
	}
	if p.NewMessenger != nil {
		return nil, errors.New("rpcconfig: Program.NewMessenger is set, but rpc makes the Messenger; leave it nil")
	}
	p.NewMessenger = func(o messenger.Options) (*messenger.Messenger, io.Closer, error) {
		l, err := newLayer(o)
		if err != nil {
			return nil, nil, err
		}
		return l.Messenger(), l, nil
	}
	return c.Start(p)
}

func checkUnset(given messenger.Options) error {
	if !reflect.ValueOf(given).IsZero() {
		return errors.New("rpcconfig: the Messenger field is set, and would be ignored; use the configuration, or config.Program")
	}
	return nil
}
