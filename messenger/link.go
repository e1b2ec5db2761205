package messenger

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/asyncmsgr/msgr/messenger/internal/handshake"
	"github.com/asyncmsgr/msgr/messenger/internal/msgr2"
	"github.com/asyncmsgr/msgr/stack"
)

const (
	// maxControlFrame is far above any frame but a message, IDENT included.
	maxControlFrame = 4096

	// linger is how long an ended Conn's socket may take to deliver what is queued.
	linger = 5 * time.Second
)

// A link is one socket in the service of a Conn. One goroutine at a time has
// its reading role, and one its writing role.
type link struct {
	c        *Conn
	socket   stack.Socket
	encoder  *msgr2.Encoder // guarded by c.mu
	extended bool           // the peer understands a goodbye
	overlaps bool           // there is a second core, so the peer may well run meanwhile
	writer   func()         // writeAll, bound once so that starting it allocates nothing

	// The reader's own.
	decoder       *msgr2.Decoder
	decodeSampler sampler
	reserved      int // receive budget for the large message under way
	wokeCallers   bool
	quiet         bool // this batch had a keepalive or its echo, which follow silence

	// Guarded by c.mu.
	writeState
	readState
	peerDone bool // it said goodbye
}

// An answer is the last frame of a handshake, which goes out ahead of all messages.
type answer struct {
	tag     msgr2.Tag
	payload []byte
}

// attachLocked makes socket the Conn's, and replays all after message peerHas.
func (c *Conn) attachLocked(socket stack.Socket, shaken *handshake.Result, first *answer, peerHas uint64) {
	resumed := c.remoteAddr != nil
	c.stopRedialLocked()
	c.noteAbsenceLocked(false)
	if c.link != nil {
		c.dropLinkLocked(nil)
	}
	l := &link{c: c, socket: socket, encoder: &shaken.Framer.Encoder, decoder: &shaken.Framer.Decoder, extended: shaken.Extended}
	l.writer, l.overlaps = l.writeAll, runtime.GOMAXPROCS(0) > 1
	shaken.Framer.EndHandshake()
	l.decoder.Configure(&c.m.pools.memory, maxControlFrame, c.policy.MaxMessage)
	c.link, c.remoteAddr = l, socket.RemoteAddr()
	c.secure.Store(l.encoder.Secure())
	c.keyed = shaken.Method == handshake.MethodCephx
	c.health.restart(c.m.now())

	c.ackLocked(peerHas)
	if first != nil {
		l.queueControlLocked(first.tag, first.payload)
	}
	for i := range c.replay.Len() {
		kept := c.replay.At(i)
		l.queueLocked(&kept.header, &kept.body)
	}
	if resumed {
		c.health.reconnects++
		c.m.counters.reconnects.Inc()
		c.m.counters.replayed.Add(uint64(c.replay.Len()))
		c.postEventLocked(Reconnected)
	} else if !c.peer.Dialed {
		c.postEventLocked(Accepted)
	}
	c.startWriterLocked()
	// Not on the handshake's goroutine, whose stack has grown too large to keep while idle.
	l.startReader()
}

// dropLinkLocked closes the socket, and logs fault if it is not nil.
func (c *Conn) dropLinkLocked(fault error) {
	l := c.link
	c.passReadingLocked()
	c.resumeReadingLocked()
	l.discardPendingLocked()
	c.link = nil
	c.settleSendLocked()
	c.m.tasks.Go(func() {
		l.socket.Close()
		if fault != nil {
			c.m.warn("fault", "connection fault", "peer", l.socket.RemoteAddr().String(), "name", c.peer.String(),
				"lossless", c.lossless, "error", fault)
		}
	})
}

// failLocked gives up on the socket. A lossy Conn ends with it.
func (l *link) failLocked(cause error) {
	c := l.c
	switch {
	case c.link != l:
	case c.err != nil:
		c.dropLinkLocked(nil)
		c.settleLocked()
	case !c.lossless && errors.Is(cause, io.EOF):
		c.dropLinkLocked(nil)
		c.endLocked(ErrPeerClosed)
	default:
		c.m.counters.faults.Inc()
		c.dropLinkLocked(cause)
		now := c.m.now()
		c.health.noteFault(cause, now)
		if !c.lossless {
			c.endLocked(fmt.Errorf("the socket failed: %w", cause))
			return
		}
		c.redialing.since = now
		c.noteAbsenceLocked(true)
		if l.frames+l.keepalives+l.echoes > 0 {
			c.redialing.attempts = 0
		}
		c.redialIfDueLocked()
	}
}

// Why a goodbye was said.
const (
	goodbyeClosed = iota
	goodbyeTooLarge
	goodbyeStalled
	goodbyeMalformed
)

// lingerLocked winds down the socket of an ended Conn: it writes what is
// queued and a goodbye, and reads until the peer's. Closing with input unread
// would reset a TCP connection, and lose the last bytes written.
func (l *link) lingerLocked() {
	c := l.c
	c.passReadingLocked()
	c.resumeReadingLocked()
	l.limitLingerLocked(linger)
	if l.extended {
		why := byte(goodbyeClosed)
		switch {
		case errors.Is(c.err, ErrTooLarge):
			why = goodbyeTooLarge
		case errors.Is(c.err, ErrStalled):
			why = goodbyeStalled
		case errors.Is(c.err, msgr2.ErrMalformed):
			why = goodbyeMalformed
		}
		l.queueControlLocked(msgr2.TagGoodbye, append(msgr2.AppendNumbers(nil, c.state.Received), why))
		l.toldReceived = c.state.Received
	}
	c.startWriterLocked()
	l.dropIfDoneLocked()
}

func (l *link) limitLingerLocked(limit time.Duration) {
	if err := l.socket.SetDeadline(time.Now().Add(limit)); err != nil {
		l.writeErr = err
	}
}

func (l *link) dropIfDoneLocked() {
	if l.c.err != nil && !l.writing && (l.peerDone || !l.extended) {
		l.failLocked(nil)
	}
}

// goodbyeCause reads the end of a goodbye's payload.
func goodbyeCause(why []byte) error {
	switch {
	case len(why) == 0:
	case why[0] == goodbyeTooLarge:
		return fmt.Errorf("%w: %w for its Policy.MaxMessage", ErrPeerClosed, ErrTooLarge)
	case why[0] == goodbyeStalled:
		return fmt.Errorf("%w: %w", ErrPeerClosed, ErrStalled)
	case why[0] == goodbyeMalformed:
		return fmt.Errorf("%w: it could not make sense of our frames", ErrPeerClosed)
	}
	return ErrPeerClosed
}

// warn logs at most one line of a kind every few seconds. Call it with no lock held.
func (m *Messenger) warn(kind, msg string, attrs ...any) {
	m.warnings.Warn(m.options.Logger, kind, msg, attrs...)
}
