package messenger

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

// contexts are those of a Conn. The two that go to the application's callbacks
// are marked, so that we know a Handler's own sends and calls.
type contexts struct {
	conn   context.Context
	brief  context.Context // conn, marked
	work   context.Context // marked; after a clean close by the peer, it lasts while its messages are worked on
	cancel context.CancelCauseFunc

	endWork context.CancelCauseFunc
}

func (x *contexts) init(c *Conn) {
	x.conn, x.cancel = context.WithCancelCause(context.Background())
	x.brief = context.WithValue(x.conn, inline.Key{}, (*taskConn)(c))
	x.work, x.endWork = context.WithCancelCause(context.WithoutCancel(x.brief))
}

// handlerOf returns the Conn whose Handler got ctx, or a parent of ctx.
func handlerOf(ctx context.Context) *Conn {
	c, _ := ctx.Value(inline.Key{}).(*taskConn)
	return (*Conn)(c)
}

// waitError returns why ctx has ended, for the methods of a Conn. A cause that
// tells of another message or Conn is kept only as text, or callers would act on it.
func waitError(ctx context.Context) error {
	err := clock.ContextError(ctx)
	if err != nil && (errors.Is(err, ErrNotSent) || errors.Is(err, ErrOutcomeUnknown) || errors.Is(err, net.ErrClosed)) {
		return fmt.Errorf("%w: %s", ctx.Err(), context.Cause(ctx).Error())
	}
	return err
}
