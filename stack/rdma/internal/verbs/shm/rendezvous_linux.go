package shm

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/msgr/stack/rdma/internal/verbs"
)

// Two ends find each other as follows. Each end's GID is a random secret that only the
// other learns, from the TCP handshake. The dialer listens on an abstract socket named
// by a hash of its GID, and the listener connects to it. Any process can see that name
// and connect too, so each end sends a hello that proves it knows both GIDs, and uses
// the rings only after it has the other's.

// version changes with the layout of shared memory and the control messages.
const version = 1

// backlog is how many strangers may connect before the peer is refused.
const backlog = 4096

// A hello is a proof and the version, with the sender's ring as a descriptor.
type (
	proof [sha256.Size]byte
	hello [sha256.Size + 1]byte
)

var errStranger = errors.New("no hello from the peer")

func socketName(gid [16]byte) *unix.SockaddrUnix {
	sum := sha256.Sum256(append([]byte("msgr shm name"), gid[:]...))
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@msgr-shm-%x", sum[:16])}
}

// proofOf differs by direction, so that a hello cannot be sent back as its own answer.
func proofOf(from, to [16]byte) proof {
	return sha256.Sum256(append(append([]byte("msgr shm hello"), from[:]...), to[:]...))
}

func newSocket() (int, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("shm: make a control socket: %w", err)
	}
	return fd, nil
}

// listen comes before Connect tells which end this is.
func (q *queuePair) listen() (err error) {
	if q.listener, err = newSocket(); err != nil {
		return err
	}
	if err = unix.Bind(q.listener, socketName(q.endpoint.GID)); err == nil {
		err = unix.Listen(q.listener, backlog)
	}
	if err != nil {
		return fmt.Errorf("shm: listen for the peer: %w", err)
	}
	return nil
}

func (q *queuePair) endRendezvous() {
	if q.ringFD >= 0 {
		unix.Close(q.ringFD)
	}
	if q.listener >= 0 {
		_ = unix.Shutdown(q.listener, unix.SHUT_RDWR) // refuses connections until it is closed
		q.device.discard(q.listener)
	}
	q.ringFD, q.listener = -1, -1
}

func unreachable(why string) error {
	return fmt.Errorf("shm: %w: %s; shared memory needs both ends on one host and in one network namespace",
		verbs.ErrUnreachable, why)
}

func (q *queuePair) Connect(remote verbs.Endpoint, link verbs.Link) (err error) {
	if q.listener < 0 || q.failed() {
		return errors.New("shm: Connect on a queue pair that is not new")
	}
	defer q.endRendezvous()
	if remote.LID != verbs.SharedMemoryLID {
		return unreachable("it uses an RDMA device")
	}
	if remote.GID == q.endpoint.GID {
		return unreachable("it gave this end's own address")
	}
	q.awaited = proofOf(remote.GID, q.endpoint.GID)
	if link.Dialer {
		err = q.acceptPeer()
	} else {
		err = q.dialPeer(remote)
	}
	if err != nil {
		return err
	}
	proven := proofOf(q.endpoint.GID, remote.GID)
	if err := unix.Sendmsg(q.socket, append(proven[:], version), unix.UnixRights(q.ringFD), nil, sendFlags); err != nil {
		return fmt.Errorf("shm: pass the ring to the peer: %w", err)
	}
	return nil
}

func (q *queuePair) dialPeer(remote verbs.Endpoint) (err error) {
	if q.socket, err = newSocket(); err != nil {
		return err
	}
	switch err := unix.Connect(q.socket, socketName(remote.GID)); {
	case errors.Is(err, unix.ECONNREFUSED):
		return unreachable("its socket is not here")
	case err != nil:
		return fmt.Errorf("shm: connect to the peer's socket: %w", err)
	}
	return nil
}

// acceptPeer never waits: the peer's Connect is over, so its hello is queued.
func (q *queuePair) acceptPeer() error {
	for range backlog + 1 {
		socket, _, err := unix.Accept4(q.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		if err != nil {
			return fmt.Errorf("shm: accept the peer: %w", err)
		}
		if err = q.readHello(socket); err == nil {
			q.socket = socket
			return nil
		}
		q.device.discard(socket)
		if !errors.Is(err, errStranger) {
			return err
		}
	}
	return unreachable("it has not connected to this end's socket")
}

// readHello maps the peer's ring, or gives errStranger for a sender without the proof.
func (q *queuePair) readHello(socket int) error {
	var message hello
	n, fds, err := receiveMessage(socket, message[:])
	var ring []byte
	switch {
	case subtle.ConstantTimeCompare(message[:sha256.Size], q.awaited[:]) != 1:
		err = errStranger
	case message[sha256.Size] != version:
		err = fmt.Errorf("the peer speaks version %d and this end %d; run one release at both", message[sha256.Size], version)
	case err != nil:
	case n != len(message) || len(fds) != 1:
		err = fmt.Errorf("%d bytes and %d descriptors", n, len(fds))
	default:
		ring, err = mapPeer(fds[0], headerSize+lineSize, maxRingSize)
	}
	if err != nil {
		q.device.discard(fds...)
		return fmt.Errorf("shm: read the peer's hello: %w", err)
	}
	unix.Close(fds[0])
	q.in, q.peer = newRingReader(ring), headerOf(ring)
	return nil
}

// Established never waits: the dialer's Connect is over, so its hello is queued.
func (q *queuePair) Established(context.Context) error {
	if q.socket < 0 || q.established || q.failed() {
		return errors.New("shm: Established on a queue pair that is not newly connected")
	}
	if q.peer == nil {
		if err := q.readHello(q.socket); err != nil {
			return err
		}
	}
	if err := q.device.register(q); err != nil {
		return err
	}
	q.established = true
	q.notify(wantsRoom) // the dialer may be waiting for receives that were posted meanwhile
	q.device.alert(q)
	return nil
}
