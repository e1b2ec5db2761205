//go:build linux && !race

package cost

import (
	"context"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/asyncmsgr/msgr/cephx"
	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/perfcounters"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/posix"
	"github.com/asyncmsgr/msgr/stack/rdma"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A setup says how the two ends of a rig are joined.
type setup struct {
	shm, lossless, secure, aligned bool
	replySize                      int // of Data
	polling                        time.Duration
	wrap                           func(stack.Stack) stack.Stack
}

// A rig is a client whose every message gets a short reply.
type rig struct {
	t        *testing.T
	conn     *messenger.Conn
	counters *perfcounters.Registry // the client's
	replies  chan struct{}
	served   func(*messenger.Message) // if set, sees each request
}

func newRig(t *testing.T, s setup) *rig {
	r := &rig{t: t, counters: new(perfcounters.Registry), replies: make(chan struct{}, 1024)}
	reply := &messenger.Message{Front: make([]byte, 64)}
	if s.replySize > 0 {
		reply.Data = stack.Buffers{stack.Borrow(make([]byte, s.replySize))}
	}
	server := s.start(t, new(perfcounters.Registry), func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
		if r.served != nil {
			r.served(m)
		}
		_ = c.Reply(ctx, m.TID, reply) // the client would wait for ever
	})
	client := s.start(t, r.counters, func(context.Context, *messenger.Conn, *messenger.Message) { r.replies <- struct{}{} })
	r.conn = must(client.Dial(t.Context(), must(server.Listen(t.Context(), "127.0.0.1:0")).String()))
	return r
}

// start returns one end.
func (s setup) start(t *testing.T, counters *perfcounters.Registry, handler messenger.Handler) *messenger.Messenger {
	var transport stack.Stack = posix.New(posix.Options{})
	if s.shm {
		transport = must(rdma.New(rdma.Options{Provider: rdma.ProviderShm, Counters: counters, Polling: s.polling}))
	}
	t.Cleanup(func() { transport.Close() })
	options := messenger.Options{Name: "client.cost", Stack: transport, Counters: counters, Handler: handler}
	if s.secure {
		options.Security.Keyring = must(cephx.ParseKeyring([]byte("[client.cost]\nkey = AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==\n")))
	}
	if s.wrap != nil {
		options.Stack = s.wrap(transport)
	}
	policy := messenger.Policy{AlignData: s.aligned}
	if s.lossless {
		policy.Delivery = messenger.Lossless
	}
	options.Policy = func(messenger.Peer) messenger.Policy { return policy }
	m := must(messenger.New(options))
	t.Cleanup(func() { m.Close() })
	return m
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// exchange sends m depth times, and waits for the replies.
func (r *rig) exchange(m *messenger.Message, depth int) {
	for range depth {
		if err := r.conn.Send(r.t.Context(), m); err != nil {
			r.t.Fatal(err)
		}
	}
	for range depth {
		<-r.replies
	}
}

func (r *rig) call(m *messenger.Message) { must(r.conn.Call(r.t.Context(), m)).Release() }

func ping() *messenger.Message {
	return &messenger.Message{Data: stack.Buffers{stack.Borrow(make([]byte, 64))}}
}

// count reads a counter of the client's RDMA stack.
func (r *rig) count(name string) uint64 {
	reading, found := r.counters.Read("AsyncMessenger::RDMAWorker-0", name)
	if !found {
		r.t.Fatalf("no counter %s", name)
	}
	return reading.Count
}
