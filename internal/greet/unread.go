package greet

import (
	"sync"
	"sync/atomic"

	"github.com/asyncmsgr/msgr/stack"
)

// Unread returns s with head put back in front of its input. It is for a
// handshake that had to read in order to learn that the peer speaks something else.
func Unread(s stack.Socket, head []byte) stack.Socket {
	if len(head) == 0 {
		return s
	}
	u := &unread{Socket: s, head: head}
	u.hasHead.Store(true)
	if p, ok := s.(placer); ok {
		return unreadPlacer{u, p}
	}
	return u
}

type unread struct {
	stack.Socket

	hasHead atomic.Bool
	mu      sync.Mutex // guards head
	head    []byte
}

func (u *unread) takeHead(limit int) []byte {
	if !u.hasHead.Load() || limit <= 0 {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	taken := u.head[:min(limit, len(u.head))]
	u.head = u.head[len(taken):]
	u.hasHead.Store(len(u.head) > 0)
	return taken
}

func (u *unread) Read(p []byte) (int, error) {
	if head := u.takeHead(len(p)); len(head) > 0 {
		return copy(p, head), nil
	}
	return u.Socket.Read(p)
}

func (u *unread) ReadBuffers(dst stack.Buffers, limit int) (stack.Buffers, error) {
	if head := u.takeHead(limit); len(head) > 0 {
		return append(dst, stack.Borrow(head).Retain()), nil
	}
	return u.Socket.ReadBuffers(dst, limit)
}

func (u *unread) Close() error {
	u.hasHead.Store(false)
	return u.Socket.Close()
}

// A placer is an RDMA socket, whose device can write into the reader's memory.
type placer interface {
	ReadInto(dst stack.Buffer) (int, error)
}

type unreadPlacer struct {
	*unread
	placer placer
}

func (u unreadPlacer) ReadInto(dst stack.Buffer) (int, error) {
	if head := u.takeHead(dst.Len()); len(head) > 0 {
		return copy(dst.Bytes(), head), nil
	}
	return u.placer.ReadInto(dst)
}
