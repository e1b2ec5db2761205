package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/rpc/internal/envelope"
	"github.com/asyncmsgr/msgr/rpc/internal/payload"
)

// A clientStream is a [grpc.ClientStream]. It ends in two steps: it "concludes" when its
// status is known, and "finishes" when the application has read that status or given up.
type clientStream struct {
	clientCall
	stream
	desc   grpc.StreamDesc
	bulk   bulkContext // its Context
	cancel context.CancelFunc

	sentLast bool // used only by the sending goroutine
	received bool // a message has been received; used only by the receiving goroutine

	finishing sync.Once
	answered  chan struct{} // closed with the header, or the status

	mu        sync.Mutex // guards the rest
	ending    ending
	concluded bool
	outcome   error // its status
}

var errSendAfterClose = status.Error(codes.Internal, "SendMsg called after CloseSend")

// newStream is NewStream, inside the interceptors.
func (c *Client) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	call := clientCall{client: c, ctx: ctx, method: method, options: opts}
	err := call.begin(desc)
	for attempts, again := 0, err == nil; again && attempts < mostAttempts; attempts++ {
		var s *clientStream
		if s, again, err = call.open(desc); err == nil {
			return s, nil
		}
	}
	call.end(new(ending), err)
	return nil, err
}

// open makes one attempt. again says that the call may go elsewhere.
func (c *clientCall) open(desc *grpc.StreamDesc) (s *clientStream, again bool, err error) {
	var f frame
	if err := c.attempt(&f); err != nil {
		return nil, false, err
	}
	cc := c.cc
	s = &clientStream{clientCall: *c, desc: *desc, answered: make(chan struct{})}
	s.init(&c.client.wire, cc.conn, f.Call)
	s.bulk.conn = cc.conn
	s.bulk.Context, s.cancel = context.WithCancel(peer.NewContext(c.ctx, cc.peer))
	cc.add(s)
	if err := s.send(c.ctx, &f); err != nil {
		again = c.turnedAway(err)
		if s.cancel(); cc.remove(s) {
			cc.release()
		}
		return nil, again, c.failure(err)
	}
	s.bulk.attach(c.sendBulk)
	stopWatching := context.AfterFunc(c.client.life, func() { s.finish(errClientClosed) })
	context.AfterFunc(s.bulk.Context, func() {
		stopWatching()
		s.finish(contextStatus(&s.bulk))
	})
	return s, false, nil
}

// handle processes a message from the server. The error is a status.
func (s *clientStream) handle(m *messenger.Message, e *envelope.Envelope) error {
	if e.Flags.Has(envelope.Header | envelope.Message) {
		s.observeHeader(e)
		s.mu.Lock()
		if !s.ending.hasHeader && !s.concluded {
			s.ending.header, s.ending.hasHeader = e.Metadata, true
			close(s.answered)
		}
		s.mu.Unlock()
	}
	if err := s.deliver(m, e, s.maxRecv); err != nil {
		return err
	}
	if e.Flags.Has(envelope.End) && s.cc.remove(s) {
		s.observeTrailer(e)
		s.mu.Lock()
		s.ending.trailer = e.Trailer
		s.mu.Unlock()
		s.conclude(e.Err())
		s.cc.release()
	}
	return nil
}

// conclude records the status, unless there is one. RecvMsg returns it after the messages that came before.
func (s *clientStream) conclude(outcome error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.concluded {
		return
	}
	if s.concluded, s.outcome = true, outcome; !s.ending.hasHeader {
		close(s.answered)
	}
	s.in.Close(cmp.Or(outcome, io.EOF))
	s.out.Close()
}

// fail concludes the stream locally, and cancels it at the server unless it has ended there.
func (s *clientStream) fail(why error) {
	if s.cc.remove(s) {
		s.cc.abandon(s.ctx, s.id, why, false)
	}
	s.conclude(why)
}

// finish frees the stream. Only the first outcome counts. As in gRPC, the
// messages that have come can still be read, and so can the server's status.
func (s *clientStream) finish(outcome error) {
	s.finishing.Do(func() {
		s.fail(outcome)
		s.mu.Lock()
		ending := s.ending
		s.mu.Unlock()
		s.in.Detach()
		s.bulk.end()
		s.end(&ending, outcome)
		s.cancel()
	})
}

func (s *clientStream) Context() context.Context { return &s.bulk }

// Header returns nil if the call ended without one. RecvMsg then has the status.
func (s *clientStream) Header() (metadata.MD, error) {
	<-s.answered
	s.mu.Lock()
	header, outcome := s.ending.copyHeader(), s.outcome
	s.mu.Unlock()
	if header == nil {
		s.finish(outcome)
	}
	return header, nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ending.trailer.Copy()
}

func (s *clientStream) CloseSend() error {
	if !s.sentLast {
		s.sentLast = true
		if err := s.send(&s.bulk, &frame{Envelope: envelope.Envelope{Flags: envelope.End}}); err != nil {
			s.sendFailed(err)
		}
	}
	return nil
}

// SendMsg returns io.EOF if the stream has ended for a reason that RecvMsg will give.
func (s *clientStream) SendMsg(v any) error {
	err := errSendAfterClose
	if !s.sentLast {
		s.sentLast = !s.desc.ClientStreams
		err = s.sendMessage(v)
	}
	switch {
	case errors.Is(err, io.EOF) && !s.desc.ClientStreams:
		return nil // generated code would not go on to RecvMsg
	case err != nil && !errors.Is(err, io.EOF):
		s.finish(err)
	}
	return err
}

func (s *clientStream) sendMessage(v any) error {
	p, size, err := s.wire.encode(s.codec, v, s.bulk.takeAttached(), s.maxSend)
	if err != nil {
		return err
	}
	defer p.Release()
	var f frame
	if f.carry(s.cc.fit(p)); s.sentLast {
		f.Flags |= envelope.End
	}
	if err = s.send(&s.bulk, &f); errors.Is(err, messenger.ErrTooLarge) {
		return s.failure(err)
	} else if err != nil {
		s.sendFailed(err)
		return io.EOF
	}
	s.client.observers.sent(s.ctx, v, sizesOf(&p, size))
	return nil
}

// sendFailed ends the stream if the server's Messenger is draining. The Conn then stays
// open but takes no messages, so nothing else would end it.
func (s *clientStream) sendFailed(err error) {
	if errors.Is(err, messenger.ErrDraining) && s.conn.Err() == nil {
		s.cc.Retire()
		s.fail(s.failure(err))
	}
}

func (s *clientStream) RecvMsg(v any) error {
	if err := contextStatus(&s.bulk); err != nil {
		s.finish(err)
	}
	s.bulk.dropReceived()
	err := s.receive(v)
	switch {
	case errors.Is(err, io.EOF), err == nil && !s.desc.ServerStreams:
		s.finish(nil)
	case err != nil:
		s.abort(err)
		s.finish(err)
	}
	return err
}

func (s *clientStream) receive(v any) error {
	single := !s.desc.ServerStreams
	p, err := s.next()
	if errors.Is(err, io.EOF) && single && !s.received {
		return errNoReply
	} else if err != nil {
		return err
	}
	sizes, bulk, err := decode(s.codec, p, v, s.maxRecv, nil)
	if err != nil {
		return err
	}
	s.received = true
	if s.client.observers.received(s.ctx, v, sizes); single {
		err = expectEnd(s.next, s.maxRecv, errManyReplies)
	}
	switch {
	case err != nil:
		bulk.Release()
	case s.recvBulk != nil:
		*s.recvBulk = bulk
	default:
		s.bulk.setReceived(bulk)
	}
	return err
}

// next returns the server's next payload, io.EOF, or a status. The end of the
// stream's context reaches it through finish.
func (s *clientStream) next() (payload.Payload, error) {
	item, grant, err := s.in.Pop(context.Background(), true)
	if failed := s.grant(&s.bulk, grant); failed != nil {
		s.sendFailed(failed)
	}
	return item.Payload, err
}
