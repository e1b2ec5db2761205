package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/asyncmsgr/msgr/messenger"
)

// The defaults of gRPC.
const (
	defaultMaxRecv = 4 << 20
	defaultMaxSend = math.MaxInt32
)

// ServerOptions configures a Server. The zero value is valid, and serves over TCP without
// authentication. A zero limit takes its default, and a negative one is an error.
type ServerOptions struct {
	// Messenger configures the underlying Messenger: its stack, security, counters, logger
	// and so on. Its Handler must be nil. Policy.ByPriority is always turned on.
	Messenger messenger.Options

	// Interceptors and stats handlers work as in gRPC. The first interceptor is the outermost.
	UnaryInterceptors  []grpc.UnaryServerInterceptor
	StreamInterceptors []grpc.StreamServerInterceptor
	StatsHandlers      []stats.Handler

	// MaxRecvMsgSize and MaxSendMsgSize limit the size of one message together with its
	// bulk data. A larger one fails its call with ResourceExhausted. As in gRPC, they
	// default to 4 MiB and math.MaxInt32. The Messenger's Policy.MaxMessage applies too.
	MaxRecvMsgSize, MaxSendMsgSize int

	// MaxCalls and MaxCallsPerPeer limit the handlers running at once, in total and for
	// one connection. A call beyond either fails with ResourceExhausted. They default to
	// 65536 and 4096.
	MaxCalls, MaxCallsPerPeer int

	// MaxBytes limits the memory held by open calls: messages waiting for a handler, the
	// message that each handler read last, and replies waiting to be sent. A peer gets
	// ResourceExhausted once it holds as much as remains free, so no peer can take much
	// more than half. It defaults to 1 GiB.
	MaxBytes int
}

func (o *ServerOptions) applyDefaults() error {
	return cmp.Or(
		orDefault("MaxRecvMsgSize", &o.MaxRecvMsgSize, defaultMaxRecv),
		orDefault("MaxSendMsgSize", &o.MaxSendMsgSize, defaultMaxSend),
		orDefault("MaxCalls", &o.MaxCalls, 65536),
		orDefault("MaxCallsPerPeer", &o.MaxCallsPerPeer, 4096),
		orDefault("MaxBytes", &o.MaxBytes, 1<<30),
	)
}

func orDefault(name string, value *int, fallback int) error {
	if *value < 0 {
		return fmt.Errorf("rpc: ServerOptions.%s is %d; give a positive value, or 0 for the default of %d", name, *value, fallback)
	}
	*value = cmp.Or(*value, fallback)
	return nil
}

// ClientOptions configures a Client. The zero value is valid, and dials over TCP without
// authentication.
type ClientOptions struct {
	// Messenger configures the underlying Messenger, as in [ServerOptions]. Its
	// InitialBackoff and MaxBackoff also pace the Client's redials.
	Messenger messenger.Options

	// Interceptors and stats handlers work as in gRPC. The first interceptor is the
	// outermost. The *grpc.ClientConn passed to an interceptor is a closed placeholder, of
	// which only Target is useful.
	UnaryInterceptors  []grpc.UnaryClientInterceptor
	StreamInterceptors []grpc.StreamClientInterceptor
	StatsHandlers      []stats.Handler

	// CallOptions apply to every call, before the call's own options.
	CallOptions []grpc.CallOption

	// lookupHost replaces net.DefaultResolver in tests.
	lookupHost func(ctx context.Context, host string) ([]string, error)
}

// newMessenger returns the Messenger of a Server or a Client. It calls ended for each Conn
// that ends, after the Conn's last message.
func newMessenger(o messenger.Options, handler messenger.Handler, ended func(*messenger.Conn)) (*messenger.Messenger, error) {
	if o.Handler != nil {
		return nil, errors.New("rpc: Messenger.Handler is set, but every message goes to rpc; use a second Messenger for others")
	}
	policy, onEvent := o.Policy, o.OnEvent
	o.Handler = handler
	o.Policy = func(peer messenger.Peer) (p messenger.Policy) {
		if policy != nil {
			p = policy(peer)
		}
		p.ByPriority = true
		return p
	}
	o.OnEvent = func(ctx context.Context, c *messenger.Conn, e messenger.Event) {
		if e == messenger.Ended {
			ended(c)
		}
		if onEvent != nil {
			onEvent(ctx, c, e)
		}
	}
	return messenger.New(o)
}
