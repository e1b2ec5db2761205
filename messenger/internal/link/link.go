// Package link wraps one socket of a Conn after its handshake: the decoder, the batches
// being written, and the choice of which goroutine writes them.
//
// One goroutine at a time holds a Link's reading role, and one its writing role. Only the
// holder does I/O, decoding, framing of large messages and encryption, and it holds no
// lock meanwhile. What other goroutines need to see is in [ReadState] and [WriteState],
// which the Conn's lock guards. The package never takes that lock, and starts no
// goroutine.
package link

import (
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/clock"
	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/inbox"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

// Shared is what the Links of one Messenger have in common. It is safe for concurrent use.
type Shared struct {
	Clock    *clock.Clock
	Memory   *stack.Pool
	Arrivals *inbox.Store

	batches sync.Pool
}

// A Link is a socket after its handshake.
type Link struct {
	Socket        stack.Socket
	Remote        net.Addr
	Extended      bool   // the peer says goodbye before it closes
	Authenticated bool   // the peer proved a key or a certificate
	Writer        func() // the Conn's writing goroutine, bound once so that starting it allocates nothing

	Reader Reader
	ReadState
	WriteState

	source     msgr2.Source // Socket, converted once
	placer     Placer       // Socket, or nil
	shared     *Shared
	encoder    *msgr2.Encoder
	overlaps   bool         // there is a second core, so the peer may run while we do
	interrupts atomic.Int32 // calls of Interrupt that no Fill has seen yet
}

// New returns the Link for a socket.
func New(shared *Shared, socket stack.Socket, shaken *handshake.Result, maxMessage int) *Link {
	f := shaken.Framer
	f.EndHandshake()
	f.Decoder.Configure(shared.Memory, msgr2.MaxControlFrame, maxMessage)
	f.Encoder.Exporter = socket
	placer, _ := socket.(Placer)
	return &Link{
		source: socket, placer: placer,
		Socket: socket, Remote: socket.RemoteAddr(), Extended: shaken.Extended, Authenticated: shaken.Method == handshake.MethodCephx || shaken.Identity != "", Reader: Reader{Decoder: &f.Decoder},
		shared: shared, encoder: &f.Encoder, overlaps: runtime.GOMAXPROCS(0) > 1,
	}
}

// Secure reports whether frames are encrypted.
func (l *Link) Secure() bool { return l.encoder.Secure() }

// SumsData reports whether the data of messages has a checksum.
func (l *Link) SumsData() bool { return l.encoder.SumsData() }

func (l *Link) now() time.Duration { return l.shared.Clock.Now() }
