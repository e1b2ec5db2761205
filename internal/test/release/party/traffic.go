package party

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/messenger"
)

// A Load is Sends from one goroutine, beside Calls from Depth others. Each goroutine stops at its first error.
type Load struct {
	Sends, Calls, Depth int
	Exchanges           []Exchange // taken in turn
}

func (l Load) label(n int) label { return label{uint64(n), l.Exchanges[n%len(l.Exchanges)]} }

func (p *Party) start(l Load) {
	c, first := p.Conn(), p.snapshot().Sent
	p.run(func() error {
		for n := range l.Sends {
			if err := c.Send(context.Background(), l.label(first+n).message(typeNote)); err != nil {
				return err
			}
			p.update(func(s *Status) { s.Sent++ })
		}
		return nil
	})
	var begun atomic.Int64
	for range l.Depth {
		p.run(func() error {
			for n := int(begun.Add(1)); n <= l.Calls; n = int(begun.Add(1)) {
				if err := p.call(c, l.label(n)); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (p *Party) run(work func() error) {
	p.update(func(s *Status) { s.Running++ })
	p.loads.Go(func() {
		err := work()
		p.update(func(s *Status) {
			s.Running--
			keepFirst(&s.Failure, err)
		})
	})
}

func (p *Party) call(c *messenger.Conn, request label) error {
	reply, err := c.Call(context.Background(), request.message(typeRequest))
	if err != nil {
		return err
	}
	defer reply.Release()
	got, wrong := verify(reply)
	if wrong == nil && got != request.reply() {
		wrong = fmt.Errorf("the reply to %+v is %+v", request, got)
	}
	p.update(func(s *Status) {
		s.Answered++
		keepFirst(&s.Wrong, wrong)
	})
	return nil
}

func (p *Party) handle(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	l, wrong := verify(m)
	p.update(func(s *Status) {
		keepFirst(&s.Wrong, wrong)
		if m.Type != typeNote {
			s.Ran++
			return
		}
		if l.Number != uint64(s.Notes) {
			keepFirst(&s.Wrong, fmt.Errorf("note %d came in place of %d", l.Number, s.Notes))
		}
		s.Notes++
	})
	switch m.Type {
	case typeRequest:
		_ = c.Reply(ctx, m.TID, l.reply().message(typeReply)) // the caller misses it
	case typeHold:
		<-ctx.Done()
	}
}
