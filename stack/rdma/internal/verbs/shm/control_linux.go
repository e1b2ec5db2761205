package shm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// After the hellos, a message on the control socket is one of these bytes.
const (
	doorbellMessage = 'D'
	exportMessage   = 'E' // with a memfd; the nth has the key n
)

// sendFlags keep a peer from blocking us, or killing us with SIGPIPE.
const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

// notify rings the peer's doorbell if the peer has asked to be woken for what was just
// stored. We store and then check; the peer arms and then checks. At least one
// therefore sees the other, and no wake-up is lost.
func (q *queuePair) notify(what uint64) {
	if word := q.peer.armed.Load(); word&what != 0 {
		q.ringDoorbell(word >> epochShift)
	}
}

func (q *queuePair) ringDoorbell(epoch uint64) {
	for {
		rung := q.rungEpoch.Load()
		if epoch <= rung {
			return
		}
		if q.rungEpoch.CompareAndSwap(rung, epoch) {
			break
		}
	}
	switch err := unix.Send(q.socket, []byte{doorbellMessage}, sendFlags); {
	case err == nil, errors.Is(err, unix.EAGAIN): // unread messages wake it as well
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		q.fail(verbs.RetryExceeded)
	default:
		q.abort(fmt.Errorf("wake the peer: %w", err))
	}
}

// readControl handles one message, and reports whether there was a good one.
// A peer cannot send more than one for each export and each time we armed.
func (q *queuePair) readControl() bool {
	q.imports.mu.Lock()
	defer q.imports.mu.Unlock()
	fds, err := q.obeyLocked()
	if errors.Is(err, unix.EMFILE) && len(fds) == 0 {
		err = withSpareDescriptor(q.device.epoll, func() error {
			_, err := q.obeyLocked()
			return err
		})
	}
	switch {
	case err == nil:
		for _, fd := range fds {
			unix.Close(fd)
		}
		_, _ = unix.Read(q.socket, q.imports.dropped[:]) // a failure shows at the next
	case errors.Is(err, unix.EAGAIN):
	case errors.Is(err, unix.ECONNRESET):
		q.fail(verbs.RetryExceeded)
	default:
		q.device.discard(fds...)
		q.abort(err)
	}
	return err == nil
}

// obeyLocked acts on the next control message without removing it from the socket. The
// caller owns the returned descriptors.
func (q *queuePair) obeyLocked() (fds []int, _ error) {
	var message [1]byte
	n, fds, err := peekMessage(q.socket, message[:])
	switch in := &q.imports; {
	case errors.Is(err, unix.EAGAIN):
	case err != nil:
		err = fmt.Errorf("read the control socket: %w", err)
	case n+len(fds) == 0:
		err = unix.ECONNRESET
	case message[0] == doorbellMessage && len(fds) == 0:
		if in.doorbells++; in.doorbells > q.epoch.Load() {
			err = errors.New("the peer rang a doorbell that was not asked for")
		}
	case message[0] == exportMessage && len(fds) == 1:
		err = q.importLocked(fds[0])
	default:
		err = fmt.Errorf("the peer sent control message %#x with %d descriptors", message[0], len(fds))
	}
	return fds, err
}
