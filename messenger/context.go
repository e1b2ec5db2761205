package messenger

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/asyncmsgr/msgr/internal/inline"
	"github.com/asyncmsgr/msgr/messenger/internal/clock"
)

// contexts holds a Conn's contexts. Those passed to callbacks carry the Conn as a value,
// which is how Send and Call know that a Handler is calling them.
type contexts struct {
	conn   context.Context
	brief  context.Context // for calls and final events: conn, with the value
	work   context.Context // for other messages: outlasts a clean close by the peer until they are all handled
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

// waitError returns why ctx ended. If its cause is the failure of another message or Conn,
// only the text is kept: a caller that matched it would draw the wrong conclusion about
// this message.
func waitError(ctx context.Context) error {
	err := clock.ContextError(ctx)
	if err != nil && (errors.Is(err, ErrNotSent) || errors.Is(err, ErrOutcomeUnknown) || errors.Is(err, net.ErrClosed)) {
		return fmt.Errorf("%w: %s", ctx.Err(), context.Cause(ctx).Error())
	}
	return err
}
