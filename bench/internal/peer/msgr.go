package peer

import (
	"context"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

// These servers are bare messengers that echo, for measuring what a connection costs.
const (
	MsgrPosix = "posix"
	MsgrShm   = "shm"
)

// NewStack returns the stack of one of msgr's transports, with default options.
func NewStack(name string) (stack.Stack, error) {
	if name == MsgrShm || name == MixedShm {
		return rdma.New(rdma.Options{Provider: rdma.ProviderShm})
	}
	return posix.New(posix.Options{}), nil
}

func serveMsgr(name string) (string, error) {
	return listenMsgr(name, messenger.Options{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		_ = c.Reply(ctx, m.TID, m) // the client reports a Conn that has ended
	}})
}

func listenMsgr(name string, o messenger.Options) (_ string, err error) {
	if o.Stack, err = NewStack(name); err != nil {
		return "", err
	}
	m, err := messenger.New(o)
	if err != nil {
		return "", err
	}
	addr, err := m.Listen(context.Background(), anyLoopbackPort)
	if err != nil {
		return "", err
	}
	return addr.String(), nil
}
