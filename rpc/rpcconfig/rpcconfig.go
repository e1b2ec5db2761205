// Package rpcconfig starts an rpc Server or Client from package config's options,
// with its stack, counters, admin socket and /metrics. It is a package of its
// own so that config does not link gRPC, nor rpc the parsers of files.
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

// A Server is an [rpc.Server] with all that the options ask for around it.
type Server struct {
	*rpc.Server
	Service *config.Service

	config  *config.Config
	options messenger.Options
}

// StartServer returns a Server, which the caller must close. The limits that o
// leaves zero take the ms_rpc_ options. o.Messenger must be zero: c and p give that.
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

// Listen serves at public_addr, and returns the address in use.
func (s *Server) Listen(ctx context.Context) (net.Addr, error) { return s.Service.Listen(ctx) }

// NewClient returns a Client for the Server's onward calls, with the same stack,
// keys, limits and counters. The caller closes it.
func (s *Server) NewClient(target string, o rpc.ClientOptions) (*rpc.Client, error) {
	if err := checkUnset(o.Messenger); err != nil {
		return nil, err
	}
	return newClient(s.config, target, s.options, o)
}

// Shutdown is [rpc.Server.Shutdown], and then Close.
func (s *Server) Shutdown(ctx context.Context) error {
	err := s.Server.Shutdown(ctx)
	return errors.Join(err, s.Close())
}

// Close ends the Server and all of its Service.
func (s *Server) Close() error { return s.Service.Close() }

// A Client is an [rpc.Client] with all that the options ask for around it.
type Client struct {
	*rpc.Client
	Service *config.Service
}

// StartClient returns a Client of ms_rpc_target, which the caller must close.
// o.Messenger must be zero: c and p give that.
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

// Close ends the Client and all of its Service.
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
