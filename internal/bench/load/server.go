package load

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
)

const (
	// maxServerMemory bounds what all clients together can make a Server keep.
	maxServerMemory = 2 << 30

	// A stream gets a receipt after so many messages or bytes.
	receiptMessages = 1024
	receiptBytes    = 4 << 20
)

// A Server answers clients. Give its Handle, OnEvent and Policy to a Messenger.
type Server struct {
	delay      time.Duration
	maxMessage int
	pattern    pattern
	sessions   connTable[session]
	memory     atomic.Int64
}

// A session belongs to its Conn's Handler.
type session struct {
	checker
	mode         Mode
	reply        *draft
	receiptEvery int64
	receipt      messenger.Message
	memory       int64
}

// NewServer returns a Server that spends delay on each request, and refuses
// requests and replies of more than maxMessage bytes.
func NewServer(delay time.Duration, maxMessage int) *Server {
	return &Server{delay: delay, maxMessage: maxMessage, pattern: newPattern()}
}

// Handle is a messenger.Handler. It ignores messages of other protocols.
//
// Replies fail only when the Conn has ended, which the client reports.
func (s *Server) Handle(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
	ses := s.sessions.find(c)
	switch {
	case m.Type == typeRequest && ses != nil:
		s.serve(ctx, c, ses, m)
	case m.Type == typeBegin && ses == nil:
		var answer status
		if err := s.begin(c, m.Front); err != nil {
			answer.Refusal = err.Error()
		}
		sendStatus(ctx, c, m.TID, answer)
	case m.Type == typeTally && ses != nil:
		sendStatus(ctx, c, m.TID, status{Tally: ses.tally})
	case m.Type == typeBegin || m.Type == typeTally:
		sendStatus(ctx, c, m.TID, status{Refusal: "a connection carries one plan, and that comes first"})
	}
}

func sendStatus(ctx context.Context, c *messenger.Conn, tid uint64, s status) {
	s.CPUMicros = ProcessCPU().Microseconds()
	front, _ := json.Marshal(s) // strings and integers
	_ = c.Reply(ctx, tid, &messenger.Message{Type: typeStatus, Front: front})
}

func (s *Server) parsePlan(encoded []byte) (p plan, err error) {
	switch {
	case len(encoded) > maxControlSize || json.Unmarshal(encoded, &p) != nil:
		return p, errors.New("the plan is malformed")
	case p.Version != protocolVersion:
		return p, fmt.Errorf("the client speaks version %d and the server %d; use the same msgr-bench at both ends", p.Version, protocolVersion)
	case p.ReplySize > s.maxMessage:
		return p, fmt.Errorf("replies of %d bytes are over its message limit of %d; raise ms_max_message_size there", p.ReplySize, s.maxMessage)
	case p.Size > s.maxMessage:
		return p, fmt.Errorf("requests of %d bytes are over its message limit of %d; raise ms_max_message_size there", p.Size, s.maxMessage)
	}
	return p, Workload{Shape: p.Shape, Count: 1, Timeout: 1}.Check()
}

func (s *Server) begin(c *messenger.Conn, encoded []byte) error {
	p, err := s.parsePlan(encoded)
	if err != nil {
		return err
	}
	memory := int64(p.ReplySize + 4*p.lanes())
	if s.memory.Add(memory) > maxServerMemory {
		s.memory.Add(-memory)
		return errors.New("its clients' replies would take over 2 GiB of memory; lower --reply-size or --conns")
	}
	ses := &session{
		checker:      newChecker(p.Shape, p.Size, p.Seed, s.pattern),
		mode:         p.Mode,
		reply:        newSource(c, p.Shape, p.ReplySize, ^p.Seed, s.pattern).newDraft(typeReply),
		receiptEvery: s.receiptInterval(p.Shape),
		receipt:      messenger.Message{Type: typeReceipt, Front: make([]byte, 8)},
		memory:       memory,
	}
	s.sessions.add(c, ses)
	return nil
}

// receiptInterval is short for a slow stream, which the client would else take for a dead one.
func (s *Server) receiptInterval(shape Shape) int64 {
	messages := min(receiptMessages, receiptBytes/max(shape.Size, 1))
	if shape.Rate > 0 {
		messages = min(messages, int(shape.Rate/float64(shape.Conns)*watchInterval.Seconds()))
	}
	if s.delay > 0 {
		messages = 1
	}
	return int64(max(1, messages))
}

func (s *Server) serve(ctx context.Context, c *messenger.Conn, ses *session, m *messenger.Message) {
	if s.delay > 0 {
		select {
		case <-time.After(s.delay):
		case <-ctx.Done():
		}
	}
	st := stampOf(m)
	switch {
	case !ses.check(st, m.Data):
	case ses.mode != Stream:
		_ = c.Reply(ctx, m.TID, ses.reply.prepare(st))
	case (ses.Arrived-1)%ses.receiptEvery == 0:
		binary.LittleEndian.PutUint64(ses.receipt.Front, uint64(ses.Arrived))
		_ = c.Reply(ctx, m.TID, &ses.receipt)
	}
}

// Policy is for messenger.Options. It grants the delivery that a client asks for.
func (*Server) Policy(p messenger.Peer) messenger.Policy { return policy(p.WantsLossless) }

// OnEvent is for messenger.Options.
func (s *Server) OnEvent(_ context.Context, c *messenger.Conn, e messenger.Event) {
	switch ses := s.sessions.find(c); {
	case ses == nil:
	case e == messenger.Reconnected:
		ses.reply.source.reconnected()
	case e == messenger.Ended:
		s.sessions.remove(c)
		ses.reply.release()
		ses.reply.source.release()
		s.memory.Add(-ses.memory)
	}
}
