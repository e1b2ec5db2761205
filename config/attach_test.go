package config

import (
	"context"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

func TestOpsOfAnAttachedMessengerAreShown(t *testing.T) {
	service, onward := start(t, Program{}), start(t, Program{}).Messenger
	inFlight := make(chan int, 1)
	next := start(t, Program{Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		_, count := service.opsInFlight()
		inFlight <- count
		time.Sleep(10 * time.Millisecond) // long enough to be remembered
		_ = c.Reply(ctx, m.TID, &messenger.Message{})
	}}, "public_addr=127.0.0.1:0")
	if err := service.Attach(onward); err != nil {
		t.Fatal(err)
	}
	conn := must(onward.Dial(t.Context(), must(next.Listen(t.Context())).String()))
	must(conn.Call(t.Context(), &messenger.Message{})).Release()
	if open, past := <-inFlight, service.historicOps(); open != 1 || len(past) != 1 {
		t.Errorf("got %d ops in flight and then the past ops %+v, want the one call in each", open, past)
	}
}
