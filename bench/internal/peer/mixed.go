package peer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/internal/bench/load"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// These transports make a Shape's Calls, and one small Call beside them on the
// same Conn. Their rates are of the former, and their latencies of the latter.
const (
	MixedPosix = "mixed-posix"
	MixedShm   = "mixed-shm"
)

// SmallCallPause lies between small Calls. Without it most samples would come
// from the moments in which the Conn is free.
const SmallCallPause = time.Millisecond

const (
	smallSize     = 64
	smallPriority = 1 // the large Calls have 0
)

func (s Shape) policy(messenger.Peer) messenger.Policy {
	return messenger.Policy{ByPriority: s.ByPriority}
}

// allocPayload returns n random bytes in c's own memory, as msgr-bench sends them.
func allocPayload(c *messenger.Conn, n int) stack.Buffers {
	b := c.Alloc(n)
	copy(b.Bytes(), payload(n))
	return stack.Buffers{b}
}

func serveMixed(name string, s Shape) (string, error) {
	var (
		once sync.Once
		data stack.Buffers // there is one client, and this lasts as long as the process
	)
	return listenMsgr(name, messenger.Options{Policy: s.policy, Handler: func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		reply := m
		if m.Priority != smallPriority {
			once.Do(func() { data = allocPayload(c, s.Reply) })
			reply = &messenger.Message{Data: data}
		}
		_ = c.Reply(ctx, m.TID, reply) // the client reports a Conn that has ended
	}})
}

func driveMixed(name, addr string, l *loop) error {
	st, err := NewStack(name)
	if err != nil {
		return err
	}
	defer st.Close()
	m, err := messenger.New(messenger.Options{Stack: st, Policy: l.policy})
	if err != nil {
		return err
	}
	defer m.Close()
	c, err := m.Dial(context.Background(), addr)
	if err != nil {
		return err
	}
	data := allocPayload(c, l.Size)
	defer data.Release()

	large := &loop{Shape: l.Shape, epoch: l.epoch, start: l.start, end: l.end} // keeps no latencies
	small := make(chan error, 1)
	go func() { small <- l.smallCalls(c) }()
	err = large.callers(func() (int, error) { return call(c, &messenger.Message{Data: data}) })
	l.ops.Store(large.ops.Load())
	return errors.Join(err, <-small)
}

// smallCalls times every Call that overlaps the measured time, so the slowest is never left out.
func (l *loop) smallCalls(c *messenger.Conn) error {
	recorder := load.Recorder{To: l.latencies}
	defer recorder.Flush()
	request := &messenger.Message{Priority: smallPriority, Data: stack.Buffers{stack.Borrow(payload(smallSize))}}
	for sent := l.now(); sent < l.end; sent = l.now() {
		n, err := call(c, request)
		if err != nil {
			return err
		}
		if n != smallSize {
			return fmt.Errorf("a reply of %d bytes, want %d", n, smallSize)
		}
		if now := l.now(); now >= l.start {
			recorder.Record(now - sent)
		}
		time.Sleep(SmallCallPause)
	}
	return nil
}

// call returns the length of the reply.
func call(c *messenger.Conn, request *messenger.Message) (int, error) {
	reply, err := c.Call(context.Background(), request)
	if err != nil {
		return 0, err
	}
	defer reply.Release()
	return reply.Data.Len(), nil
}
