package rpc

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/asyncmsgr/msgr/internal/callcount"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/balance"
	"github.com/asyncmsgr/msgr/stack"
)

// A Client makes gRPC calls to one or more Servers. Pass it to a generated NewXxxClient
// function in place of a *grpc.ClientConn. Its methods are safe for concurrent use.
type Client struct {
	messenger *messenger.Messenger
	pool      *balance.Pool[*clientConn]
	conns     sync.Map // of *clientConn, by *messenger.Conn
	wire      wire
	observers observers
	counters  callcount.Set

	epoch        time.Time // calls are timed with time.Since(epoch), which reads one clock where time.Now reads two
	host         string    // the target's first address, which names the service to credentials
	level        credentials.SecurityLevel
	helloTimeout time.Duration
	callOptions  []grpc.CallOption
	invoker      grpc.UnaryInvoker
	streamer     grpc.Streamer
	standIn      *grpc.ClientConn // for the interceptors; nil if there are none

	life context.Context // ends at Close
	stop context.CancelFunc
}

// NewClient returns a Client for target, which is HOST:PORT or a comma-separated list of
// them. It does not connect yet. The caller must close the Client.
//
// At the first call, the Client dials every address of every host. From then on it redials
// lost connections, and spreads calls over the live ones round-robin. If none can be
// reached, a call fails with Unavailable, unless it has grpc.WaitForReady. A call is
// retried only if it is known not to have run.
func NewClient(target string, o ClientOptions) (*Client, error) {
	m := o.Messenger
	endpoints, err := balance.ParseTarget(target, m.Stack != nil)
	if err != nil {
		return nil, fmt.Errorf("rpc: %w", err)
	}
	if err := new(settings).readOptions(o.CallOptions, protoCodec()); err != nil {
		return nil, err
	}
	c := &Client{
		wire: wire{low: clientLow, proto: protoCodec()}, observers: observers{handlers: slices.Clone(o.StatsHandlers), client: true},
		counters: callcount.Set{Registry: m.Counters, Kind: callcount.Client},
		epoch:    time.Now(), host: endpoints[0], level: securityLevel(&m, m.Security.DialAuth, m.Security.DialModes),
		helloTimeout: cmp.Or(m.HandshakeTimeout, 10*time.Second), callOptions: slices.Clone(o.CallOptions),
	}
	c.invoker, c.streamer = chainUnaryClient(o.UnaryInterceptors, c.invoke), chainStreamClient(o.StreamInterceptors, c.newStream)
	if len(o.UnaryInterceptors)+len(o.StreamInterceptors) > 0 {
		if c.standIn, err = closedClientConn(target); err != nil {
			return nil, err
		}
	}
	if c.messenger, err = newMessenger(m, c.handle, c.connEnded); err != nil {
		return nil, err
	}
	if o.lookupHost == nil {
		o.lookupHost = net.DefaultResolver.LookupHost
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.pool = balance.New(balance.Options[*clientConn]{
		Endpoints: endpoints, Dial: c.dial, LookupHost: o.lookupHost,
		InitialBackoff: cmp.Or(m.InitialBackoff, 20*time.Millisecond), MaxBackoff: cmp.Or(m.MaxBackoff, 5*time.Second),
	})
	return c, nil
}

// closedClientConn returns the *grpc.ClientConn to pass to interceptors. It cannot be nil,
// since some call its Target method.
func closedClientConn(target string) (*grpc.ClientConn, error) {
	cc, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, fmt.Errorf("rpc: the target %.200q, for interceptors: %w", target, err)
	}
	return cc, cc.Close()
}

// Invoke makes a unary call and waits for its reply. Generated clients call it. Errors are
// gRPC statuses.
func (c *Client) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return c.invoker(ctx, method, request, reply, c.standIn, c.withDefaults(opts)...)
}

// NewStream starts a streaming call. Generated clients call it. As in gRPC, the stream
// leaks unless ctx ends, RecvMsg returns an error, or the Client is closed.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.standIn, method, c.withDefaults(opts)...)
}

func (c *Client) withDefaults(opts []grpc.CallOption) []grpc.CallOption {
	if len(c.callOptions) == 0 {
		return opts
	}
	return slices.Concat(c.callOptions, opts)
}

// AllocBulk returns a buffer of n bytes for [SendBulk], which the caller must release. If
// the Client has exactly one connection, the buffer comes from [messenger.Conn.Alloc], and
// can be sent without a copy. Otherwise it is pooled heap memory.
func (c *Client) AllocBulk(n int) stack.Buffer {
	if cc, ok := c.pool.Only(); ok {
		return cc.conn.Alloc(n)
	}
	return c.wire.memory.Alloc(n)
}

// Messenger returns the underlying Messenger, for methods such as Dump and Diagnose. The
// Client closes it.
func (c *Client) Messenger() *messenger.Messenger { return c.messenger }

// Close closes every connection. Calls in progress, and later ones, fail with Canceled.
func (c *Client) Close() error {
	c.stop()
	c.pool.Close()
	err := c.messenger.Close()
	c.counters.Close()
	return err
}
