package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
	"github.com/asyncmsgr/msgr/rpc/internal/window"
)

// A stream is one end of a streaming call, whose messages each travel as a messenger
// message. A unary call needs none: it is one messenger Call and its reply.
type stream struct {
	wire *wire
	conn *messenger.Conn
	id   uint64
	in   window.Queue
	out  window.Credit
}

func (s *stream) init(w *wire, c *messenger.Conn, id uint64) {
	s.wire, s.conn, s.id = w, c, id
	s.in.Init()
	s.out.Init()
}

// send sends f, in order with the stream's earlier messages. Calls to it must not overlap.
func (s *stream) send(ctx context.Context, f *frame) error {
	if f.Call = s.id; !f.Flags.Has(envelope.Message) {
		f.low = s.out.Low()
		return s.wire.send(ctx, s.conn, f)
	}
	if err := s.out.Wait(ctx); err != nil {
		return err
	}
	f.low = s.out.Spend(f.payload.Len(), f.low)
	return s.wire.send(ctx, s.conn, f)
}

// grant sends the peer the credit that reading has freed, if any.
func (s *stream) grant(ctx context.Context, g window.Grant) error {
	if g == (window.Grant{}) {
		return nil
	}
	return s.wire.send(ctx, s.conn, &frame{Envelope: envelope.Envelope{Call: s.id, Read: g.Read, Window: g.Window}})
}

// deliver takes the credit and the message that m brings, if any. The error is a status.
func (s *stream) deliver(m *messenger.Message, e *envelope.Envelope, limit int) error {
	if e.Window > 0 {
		s.out.Raise(window.Grant{Read: e.Read, Window: e.Window})
	}
	if !e.Flags.Has(envelope.Message) {
		return nil
	}
	item := window.Item{Payload: s.wire.take(m, e, limit, false), Size: m.Data.Len(), Low: isLow(m)}
	if err := s.in.Push(item); err != nil {
		item.Release()
		return status.Errorf(codes.Internal, "rpc: %v", err)
	}
	return nil
}

// abort drops what was not read, and returns the memory that it counted as.
func (s *stream) abort(why error) (freed int) {
	s.out.Close()
	for _, item := range s.in.Abort(why) {
		freed += queuedCost(item.Size)
		item.Release()
	}
	return freed
}

// expectEnd checks that a side that may send only one message sends no second one.
func expectEnd(next func() (payload.Payload, error), limit int, tooMany error) error {
	p, err := next()
	defer p.Release()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, p.CheckSize(limit), tooMany)
}
