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

// A Client makes gRPC calls to Servers. Its methods are safe for concurrent use.
type Client struct {
	messenger *messenger.Messenger
	pool      *balance.Pool[*clientConn]
	conns     sync.Map // of *clientConn, by *messenger.Conn
	wire      wire
	observers observers
	counters  callcount.Set

	epoch        time.Time // calls are timed from it, which takes one clock where time.Now takes two
	host         string    // the first of the target, as credentials know the service
	level        credentials.SecurityLevel
	helloTimeout time.Duration
	callOptions  []grpc.CallOption
	invoker      grpc.UnaryInvoker
	streamer     grpc.Streamer
	standIn      *grpc.ClientConn // for the interceptors; nil if there are none

	life context.Context // ends at Close
	stop context.CancelFunc
}

// NewClient returns a Client, which the caller must close. target is HOST:PORT,
// or several with commas between.
//
// At its first call the Client dials every address of every host, and from then
// on it keeps those connections up. Calls take the connected ones in turn. A call
// is tried again only if it is known not to have run.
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
	if o.LookupHost == nil {
		o.LookupHost = net.DefaultResolver.LookupHost
	}
	c.life, c.stop = context.WithCancel(context.Background())
	c.pool = balance.New(balance.Options[*clientConn]{
		Endpoints: endpoints, Dial: c.dial, LookupHost: o.LookupHost,
		InitialBackoff: cmp.Or(m.InitialBackoff, 20*time.Millisecond), MaxBackoff: cmp.Or(m.MaxBackoff, 5*time.Second),
	})
	return c, nil
}

// closedClientConn returns what interceptors get in place of nil, since some ask it for its Target.
func closedClientConn(target string) (*grpc.ClientConn, error) {
	cc, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, fmt.Errorf("rpc: the target %.200q, for interceptors: %w", target, err)
	}
	return cc, cc.Close()
}

// Invoke makes a unary call, as generated clients ask.
func (c *Client) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return c.invoker(ctx, method, request, reply, c.standIn, c.withDefaults(opts)...)
}

// NewStream begins a streaming call, as generated clients ask. As in gRPC, the
// stream is freed when ctx ends, or when RecvMsg returns an error.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.standIn, method, c.withDefaults(opts)...)
}

func (c *Client) withDefaults(opts []grpc.CallOption) []grpc.CallOption {
	if len(c.callOptions) == 0 {
		return opts
	}
	return slices.Concat(c.callOptions, opts)
}

// AllocBulk returns n bytes for [SendBulk], which the caller releases. If the
// Client has just one connection, that can send them with no copy. Otherwise they are on the heap.
func (c *Client) AllocBulk(n int) stack.Buffer {
	if cc, ok := c.pool.Only(); ok {
		return cc.conn.Alloc(n)
	}
	return c.wire.memory.Alloc(n)
}

// Messenger returns the one that carries the calls, for its Dump and Diagnose. The Client closes it.
func (c *Client) Messenger() *messenger.Messenger { return c.messenger }

// Close ends every connection. Open calls and later ones fail with Canceled.
func (c *Client) Close() error {
	c.stop()
	c.pool.Close()
	err := c.messenger.Close()
	c.counters.Close()
	return err
}
