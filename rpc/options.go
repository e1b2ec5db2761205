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

// ServerOptions configures a Server. The zero value serves over TCP, and a zero
// field takes the default in its comment.
type ServerOptions struct {
	// Messenger gives the stack, security, counters and logger. Its Handler must
	// be nil, and Policy.ByPriority is always on.
	Messenger messenger.Options

	// The first interceptor is the outermost.
	UnaryInterceptors  []grpc.UnaryServerInterceptor
	StreamInterceptors []grpc.StreamServerInterceptor
	StatsHandlers      []stats.Handler

	// The most bytes in one message and its bulk together: 4 MiB in, and no limit
	// out. The Messenger's Policy.MaxMessage applies too.
	MaxRecvMsgSize, MaxSendMsgSize int

	// MaxCalls and MaxCallsPerPeer bound the handlers that run at once: 65536 in
	// all, and 4096 for one connection. A further call gets ResourceExhausted.
	MaxCalls, MaxCallsPerPeer int

	// MaxBytes bounds what open calls hold: 1 GiB. That is the messages that wait
	// for their handlers, the last that each has read, and those that wait to be sent.
	// A peer that holds more than is left free gets ResourceExhausted, so none takes over half.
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

// ClientOptions configures a Client. The zero value dials over TCP.
type ClientOptions struct {
	// Messenger is as in [ServerOptions]. Its InitialBackoff and MaxBackoff pace the redials.
	Messenger messenger.Options

	// The first interceptor is the outermost. The *grpc.ClientConn that they are
	// given is closed, and good only for its Target.
	UnaryInterceptors  []grpc.UnaryClientInterceptor
	StreamInterceptors []grpc.StreamClientInterceptor
	StatsHandlers      []stats.Handler

	// CallOptions go before those of each call.
	CallOptions []grpc.CallOption

	// LookupHost gives the addresses of a name in the target. The default is net.DefaultResolver's.
	LookupHost func(ctx context.Context, host string) ([]string, error)
}

// newMessenger returns the Messenger of a Server or a Client. ended is told of
// each Conn's end, after its last message.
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
