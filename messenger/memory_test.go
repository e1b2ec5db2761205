package messenger_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/messenger/internal/poison"
	"github.com/asyncmsgr/msgr/stack"
	"github.com/asyncmsgr/msgr/stack/stacktest"
)

func liveHeap() int {
	runtime.GC()
	runtime.GC() // for what lay in a sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// wasteful sockets read a little at a time, into buffers four times as large.
type wasteful struct {
	stack.Stack
	read int
}

type wastefulListener struct {
	stack.Listener
	read int
}

type wastefulSocket struct {
	stack.Socket
	read int
	pool stack.Pool
}

func (s wasteful) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	l, err := s.Stack.Listen(ctx, addr)
	return wastefulListener{l, s.read}, err
}

func (l wastefulListener) Accept() (stack.Socket, error) {
	socket, err := l.Listener.Accept()
	return &wastefulSocket{Socket: socket, read: l.read}, err
}

func (s *wastefulSocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	b := s.pool.Alloc(4 * s.read)
	n, err := s.Read(b.Bytes()[:min(limit, s.read)])
	if err != nil {
		b.Release()
		return dst, err
	}
	return append(dst, b.Slice(0, n)), nil
}

// Both ends are in this process, so the heap holds what waits at each.
func TestLiveHeapStaysNearTheBudgets(t *testing.T) {
	if poison.Enabled || testing.Short() {
		t.Skip("it measures the heap, with memory as users have it")
	}
	const conns, each, perConn = 4, 6 << 20, 1 << 20
	noise()
	for _, tt := range []struct {
		size, read int
		front      bool
	}{{0, 3000, false}, {100, 3000, false}, {520, 3000, true}, {8200, 14000, false}, {14000, 14100, true}, {66000, 60000, false}, {66000, 60000, true}, {2200000, 30000, false}, {2200000, 30000, true}} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			withEachPeer(t, func(t *testing.T, network *stacktest.Network, startPeer starter) {
				host := network.Host(hostA)
				defer host.Close()
				server := start(t, nil, hostA, messenger.Options{Stack: wasteful{host, tt.read}, TotalRecvBytes: each, Handler: untilClosed})
				client := startPeer(t, network, hostB, messenger.Options{TotalSendBytes: each})
				before := liveHeap()
				m := &messenger.Message{Data: stack.Buffers{stack.Borrow(payloadOf(0, tt.size).Bytes())}}
				if tt.front {
					m = &messenger.Message{Front: m.Data[0].Bytes()}
				}
				for range conns {
					c := client.dial(server)
					go func() {
						for c.Send(t.Context(), m) == nil {
							continue
						}
					}()
				}
				time.Sleep(2 * time.Second)
				charged := int(server.count("msgr_recv_budget_bytes") + client.count("msgr_send_budget_bytes"))
				if held := liveHeap() - before; charged < each || charged > 2*each || held > charged*5/4+conns*perConn {
					t.Errorf("%d bytes are live and %d charged, with budgets of %d", held, charged, 2*each)
				}
				server.Close()
			})
		})
	}
}

func TestSecondReleaseHarmsNoOtherMessage(t *testing.T) {
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		server, client := pair(t, network, messenger.Policy{}, echo, nil)
		c := client.dial(server)
		var stale []*messenger.Message
		for n := range uint64(100) {
			reply, err := c.Call(t.Context(), numbered(n, 10))
			if err != nil {
				t.Fatal(err)
			}
			kept := reply.Retain()
			for _, m := range stale {
				if !panics(m.Release) {
					t.Fatal("a second Release did not panic")
				}
			}
			if numberOf(t, reply) != n || numberOf(t, kept) != n {
				t.Fatalf("reply %d was changed", n)
			}
			reply.Release()
			kept.Release()
			stale = append(stale, reply, kept)
		}
	})
}

func panics(do func()) (did bool) {
	defer func() { did = recover() != nil }()
	do()
	return false
}

func TestReleasedMemoryIsPoisonedUnderTheRaceDetector(t *testing.T) {
	if !poison.Enabled {
		t.Skip("needs -race")
	}
	simulate(t, func(t *testing.T, network *stacktest.Network) {
		kept := make(chan []byte, 5)
		server, client := pair(t, network, messenger.Policy{}, func(ctx context.Context, c *messenger.Conn, m *messenger.Message) {
			kept <- m.Front
			kept <- m.Data[0].Bytes()
			echo(ctx, c, m)
		}, nil)
		c := client.dial(server)
		reply, err := c.Call(t.Context(), numbered(1, 100))
		if err != nil {
			t.Fatal(err)
		}
		allocated := c.Alloc(10)
		kept <- reply.Front
		kept <- reply.Data[0].Bytes()
		kept <- allocated.Bytes()
		reply.Release()
		allocated.Release()
		settle()
		for i := range cap(kept) {
			if p := <-kept; len(p) == 0 || bytes.Count(p, []byte{poison.Byte}) != len(p) {
				t.Errorf("slice %d holds %x after its release", i, p)
			}
		}
	})
}
