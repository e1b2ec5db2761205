package mtls

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/asyncmsgr/msgr/stack"
)

// largestRead keeps a piece in the core's cache until its reader has used it.
const largestRead = 256 << 10

// A wire is the net.Conn that crypto/tls runs on. During the handshake it passes reads
// and writes to the plain socket. Afterwards it only reads and writes memory, and
// never blocks. The socket can thus move many records in one system call, and a write
// timeout, which would break a tls.Conn, never reaches it.
type wire struct {
	stack.Socket
	memory  *stack.Pool
	shaking bool // in the handshake, reads and writes go through
	broke   bool // and one of those failed

	// The socket's reader owns these.
	unread stack.Buffers
	offset int // in the first piece

	mu       sync.Mutex   // guards the rest; a read may write too, to answer a key update
	sealed   stack.Buffer // has room for more than its used bytes
	used     int
	expected int // the room to start with
}

// errEmpty tells crypto/tls that no input is buffered. As a temporary net.Error, it
// leaves the tls.Conn usable.
var errEmpty = os.ErrDeadlineExceeded

func (w *wire) Read(p []byte) (int, error) {
	if len(w.unread) == 0 {
		if !w.shaking {
			return 0, errEmpty
		} else if err := w.fill(); err != nil {
			w.broke = true
			return 0, err
		}
	}
	n := copy(p, w.unread[0].Bytes()[w.offset:])
	if w.offset += n; w.offset == w.unread[0].Len() {
		w.unread[0].Release()
		w.unread, w.offset = w.unread[:copy(w.unread, w.unread[1:])], 0
		clear(w.unread[len(w.unread):][:1])
	}
	return n, nil
}

// SetWriteDeadline does nothing, so that crypto/tls cannot set a deadline for its
// close_notify.
func (w *wire) SetWriteDeadline(time.Time) error { return nil }

// fill waits for more bytes to decrypt.
func (w *wire) fill() (err error) {
	w.unread, err = w.ReadBuffers(w.unread, largestRead)
	return err
}

func (w *wire) Write(p []byte) (int, error) {
	if w.shaking {
		n, err := w.Socket.Write(p)
		w.broke = err != nil
		return n, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if needed := w.used + len(p); needed > 2*largestSeal {
		return 0, errors.New("mtls: the peer keeps asking for key updates, and nothing is written")
	} else if needed > w.sealed.Len() {
		larger := w.memory.Alloc(max(needed+w.used, w.expected))
		copy(larger.Bytes(), w.sealed.Bytes()[:w.used])
		w.sealed.Release()
		w.sealed = larger
	}
	w.used += copy(w.sealed.Bytes()[w.used:], p)
	return len(p), nil
}

// expect says how much plain text is about to be sealed.
func (w *wire) expect(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.expected = n + n/128 + 64
}

// take returns the records so far, which the caller releases.
func (w *wire) take() stack.Buffer {
	w.mu.Lock()
	defer w.mu.Unlock()
	records := w.sealed.Slice(0, w.used)
	w.sealed, w.used, w.expected = stack.Buffer{}, 0, 0
	return records
}
