//go:build linux && !race

package cost

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/asyncmsgr/msgr/messenger"
	"github.com/asyncmsgr/msgr/stack"
)

// A span is the addresses of a run of bytes.
type span struct{ start, end uintptr }

func spanOf(b stack.Buffer) span {
	start := reflect.ValueOf(b.Bytes()).Pointer()
	return span{start, start + uintptr(b.Len())}
}

// A spy notes the memory that passes between messengers and their sockets.
type spy struct {
	mu                    sync.Mutex
	written, lent, filled []span
}

func (s *spy) note(list *[]span, pieces stack.Buffers, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, piece := range pieces {
		piece = piece.Slice(0, min(n, piece.Len()))
		*list, n = append(*list, spanOf(piece)), n-piece.Len()
	}
}

// within returns how many bytes of b lie in the spans of list.
func (s *spy) within(list *[]span, b stack.Buffer) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	rest, n := spanOf(b), 0
	for _, other := range slices.SortedFunc(slices.Values(*list), func(a, b span) int { return int(a.start) - int(b.start) }) {
		if start, end := max(rest.start, other.start), min(rest.end, other.end); start < end {
			n, rest.start = n+int(end-start), end
		}
	}
	return n
}

type spiedStack struct {
	stack.Stack
	spy *spy
}

func (s spiedStack) Dial(ctx context.Context, addr string) (stack.Socket, error) {
	socket, err := s.Stack.Dial(ctx, addr)
	return spiedSocket{socket, s.spy}, err
}

func (s spiedStack) Listen(ctx context.Context, addr string) (stack.Listener, error) {
	listener, err := s.Stack.Listen(ctx, addr)
	return spiedListener{listener, s.spy}, err
}

type spiedListener struct {
	stack.Listener
	spy *spy
}

func (l spiedListener) Accept() (stack.Socket, error) {
	socket, err := l.Listener.Accept()
	return spiedSocket{socket, l.spy}, err
}

type spiedSocket struct {
	stack.Socket
	spy *spy
}

func (s spiedSocket) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	all, err := s.Socket.ReadBuffers(dst, limit)
	s.spy.note(&s.spy.lent, all[len(dst):], limit)
	return all, err
}

func (s spiedSocket) Read(p []byte) (int, error) {
	n, err := s.Socket.Read(p)
	s.spy.note(&s.spy.filled, stack.Buffers{stack.Borrow(p)}, n)
	return n, err
}

// The writes are noted first, since the reply may come before they return.
func (s spiedSocket) WriteBuffers(src stack.Buffers) (int64, error) {
	s.spy.note(&s.spy.written, src, src.Len())
	return s.Socket.WriteBuffers(src)
}

func (s spiedSocket) TryWriteBuffers(src stack.Buffers) (int64, error) {
	s.spy.note(&s.spy.written, src, src.Len())
	return s.Socket.TryWriteBuffers(src)
}

func TestMessengerCopiesNoBulkData(t *testing.T) {
	const size = 1 << 20
	for name, s := range map[string]setup{
		"tcp": {}, "tcp lossless": {lossless: true}, "shm": {shm: true}, "shm lossless": {shm: true, lossless: true},
	} {
		t.Run(name, func(t *testing.T) {
			spy, inPlace := new(spy), make(chan int, 1)
			s.wrap = func(inner stack.Stack) stack.Stack { return spiedStack{inner, spy} }
			r := newRig(t, s)
			r.served = func(m *messenger.Message) {
				n := 0
				for _, piece := range m.Data {
					n += spy.within(&spy.lent, piece)
				}
				inPlace <- n
			}
			payload := r.conn.Alloc(size)
			defer payload.Release()
			r.call(&messenger.Message{Data: stack.Buffers{payload}})

			if got := spy.within(&spy.written, payload); got != size {
				t.Errorf("the socket was given %d bytes of the sender's own memory, want all %d", got, size)
			}
			// A read that TCP cuts short is packed with the next, so as to pin no buffer.
			if got := <-inPlace; got < size*9/10 {
				t.Errorf("the Handler got %d of %d bytes where the socket put them, want nine tenths or more", got, size)
			}
			if !s.shm {
				return
			}
			// One piece fills the first window, and one is the rest.
			for counter, want := range map[string]uint64{"read_chunk_count": 2, "nomsg_call_count": 0} {
				if got := r.count(counter); got != want {
					t.Errorf("%s = %d, want %d", counter, got, want)
				}
			}
		})
	}
}

const bulk = 4 << 20

// A read for a frame's header may bring a few bytes of its data along.
func TestBulkIsReadIntoPlaceOnTCP(t *testing.T) {
	for name, call := range map[string]func(*rig) (*messenger.Message, error){
		"CallInto": func(r *rig) (*messenger.Message, error) {
			return r.conn.CallInto(t.Context(), ping(), stack.Borrow(make([]byte, bulk)))
		},
		"AlignData": func(r *rig) (*messenger.Message, error) { return r.conn.Call(t.Context(), ping()) },
	} {
		t.Run(name, func(t *testing.T) {
			spy := new(spy)
			r := newRig(t, setup{replySize: bulk, aligned: name == "AlignData", wrap: func(inner stack.Stack) stack.Stack { return spiedStack{inner, spy} }})
			reply := must(call(r))
			defer reply.Release()
			copied, most := bulk, bulk/1000
			for _, piece := range reply.Data {
				copied -= spy.within(&spy.filled, piece)
			}
			if name == "AlignData" {
				most = 256 << 10 // what is read ahead of the first frame, and fragments too small to place
			} else {
				most += 64 << 10 // such a fragment, at the end
			}
			if copied > most {
				t.Errorf("%d of %d bytes were copied, want at most %d", copied, bulk, most)
			}
		})
	}
}

func TestCallIntoIsPulledIntoPlaceOnRDMA(t *testing.T) {
	r := newRig(t, setup{shm: true, replySize: bulk})
	memory := r.conn.Alloc(bulk)
	defer memory.Release()
	must(r.conn.CallInto(t.Context(), ping(), memory)).Release()
	// Only what is pulled into a chunk passes through the receive queue.
	if pulled, chunks := r.count("rx_pulled_bytes"), r.count("rx_chunks"); pulled < bulk-64<<10 || chunks > 32 || r.count("fixup_copy_count") > 64<<10 {
		t.Errorf("%d bytes were pulled, %d chunks used, and %d bytes copied", pulled, chunks, r.count("fixup_copy_count"))
	}
}

func TestSecureModeSealsIntoRegisteredMemory(t *testing.T) {
	r := newRig(t, setup{shm: true, secure: true})
	r.call(&messenger.Message{Data: stack.Buffers{stack.Borrow(make([]byte, bulk))}})
	if staged, copied := r.count("nomsg_call_count"), r.count("pullup_copy_count"); staged > 0 || copied > bulk/20 {
		t.Errorf("%d pieces were staged, and %d bytes copied", staged, copied)
	}
}
