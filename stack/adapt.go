package stack

import (
	"errors"
	"io"
	"net"
)

const adaptedReadSize = 32 << 10

// Adapt turns a stream connection into a [Socket], which takes ownership of c.
// ReadBuffers allocates from pool, which may be nil. name is reported as both
// [Status.Stack] and [Status.Provider].
//
// c must support deadlines, and must remain usable after a read times out. The
// Socket's TryWriteBuffers always writes nothing, and its Alloc always fails.
func Adapt(c net.Conn, name string, pool *Pool) Socket {
	return &adapted{Conn: c, name: name, pool: pool}
}

type adapted struct {
	net.Conn
	name string
	pool *Pool
}

func (a *adapted) ReadBuffers(dst Buffers, limit int) (Buffers, error) {
	if limit <= 0 {
		return dst, errors.New("stack: ReadBuffers needs a limit of at least 1")
	}
	b := a.pool.Alloc(min(limit, adaptedReadSize))
	n, err := io.ReadAtLeast(a.Conn, b.bytes, 1)
	if err != nil {
		b.Release()
		return dst, err
	}
	if n >= b.Len()/4 {
		return append(dst, b.Slice(0, n)), nil
	}
	// A few kept bytes must not pin a large buffer.
	defer b.Release()
	return append(dst, a.pool.Retain(Borrow(b.bytes[:n]))), nil
}

func (a *adapted) WriteBuffers(src Buffers) (int64, error) {
	pieces := make(net.Buffers, len(src))
	for i := range src {
		pieces[i] = src[i].bytes
	}
	return pieces.WriteTo(a.Conn)
}

func (a *adapted) TryWriteBuffers(Buffers) (int64, error) { return 0, nil }

func (a *adapted) Alloc(int) (Buffer, bool) { return Buffer{}, false }

func (a *adapted) Status() Status { return Status{Stack: a.name, Provider: a.name} }
