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

// NewStack returns the stack of MsgrPosix or MsgrShm, with default options.
func NewStack(name string) (stack.Stack, error) {
	if name == MsgrShm {
		return rdma.New(rdma.Options{Provider: rdma.ProviderShm})
	}
	return posix.New(posix.Options{}), nil
}

func serveMsgr(name string) (string, error) {
	st, err := NewStack(name)
	if err != nil {
		return "", err
	}
	m, err := messenger.New(messenger.Options{Stack: st, Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		_ = c.Reply(ctx, m.TID, m) // the client reports a Conn that has ended
	}})
	if err != nil {
		return "", err
	}
	addr, err := m.Listen(context.Background(), anyLoopbackPort)
	if err != nil {
		return "", err
	}
	return addr.String(), nil
}
